"""Brings the parts to one version of each operator set."""

from collections.abc import Sequence

import onnx

from modelmake.core.base.errors import StageError
from modelmake.stage_args.onnx import OPSETS
from modelmake.stages.onnx.opset import convert_opset
from modelmake.stages.onnx.protos import (
    FREE_INITIALIZERS,
    drop_stored_inputs,
    opset_imports,
    use_one_spelling,
)
from modelmake.stages.onnx.scopes import model_nodes


def common_opsets(models: Sequence[onnx.ModelProto], labels: Sequence[str]) -> dict[str, int]:
    """Rewrite `models` for the newest version that any of them uses of each domain, and return those."""
    opsets: dict[str, int] = {}
    for model in models:
        use_one_spelling(model)
    used = [_used_opsets(model) for model in models]
    for own in used:
        opsets |= {domain: max(version, opsets.get(domain, 0)) for domain, version in own.items()}
    opsets.setdefault("", max(_imports(model).get("", OPSETS[0]) for model in models))
    if any(own.get("", opsets[""]) != opsets[""] for own in used):
        # onnx's `make_model` stamps an opset that is too new to convert to, or for ONNX Runtime to load.
        opsets[""] = min(opsets[""], OPSETS[-1])
    for model, label, own in zip(models, labels, used, strict=True):
        if model.ir_version < FREE_INITIALIZERS:
            drop_stored_inputs(model)
        for domain, version in own.items():
            if domain and version != opsets[domain]:
                _check_unchanged(model, label, domain, version, opsets[domain])
        if "" in own and any(
            entry.version != opsets[""] for entry in opset_imports(model) if not entry.domain
        ):
            _convert(model, label, opsets[""])
    for model in models:
        opsets = _used_opsets(model) | opsets
        for function in model.functions:
            for entry in function.opset_import:
                entry.version = opsets.setdefault(entry.domain, entry.version)
    return dict(sorted(opsets.items()))


def _convert(model: onnx.ModelProto, label: str, opset: int) -> None:
    try:
        model.CopyFrom(convert_opset(model, opset))
    except StageError as error:
        raise StageError(
            f'cannot bring "{label}" to opset {opset}, which the parts must share: {error}'
        ) from error


def _imports(model: onnx.ModelProto) -> dict[str, int]:
    return {entry.domain: entry.version for entry in opset_imports(model)}


def _used_opsets(model: onnx.ModelProto) -> dict[str, int]:
    """ONNX Runtime's tools import every domain that it has, at versions that bind no node."""
    domains = {node.domain for node in model_nodes(model)} | {f.domain for f in model.functions}
    return {domain: version for domain, version in _imports(model).items() if domain in domains}


def _check_unchanged(model: onnx.ModelProto, label: str, domain: str, old: int, new: int) -> None:
    """There is no converter for other domains, so each node must be valid as it is."""
    functions = {function.name for function in model.functions if function.domain == domain}
    for node in model_nodes(model):
        if node.domain != domain or node.op_type in functions:
            continue
        if onnx.defs.has(node.op_type, new, domain):
            schema = onnx.defs.get_schema(node.op_type, new, domain)
            if not schema.deprecated and all(entry.name in schema.attributes for entry in node.attribute):
                continue
        raise StageError(
            f'"{label}" uses {node.op_type} from version {old} of "{domain}", and another part needs version '
            f"{new}, where it may mean something else.\nExport both for one version of that domain."
        )
