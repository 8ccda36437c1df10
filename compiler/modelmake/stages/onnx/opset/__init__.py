"""Rewrites a slot graph for another opset of the standard operators, or says which nodes stand in the way."""

from collections.abc import Sequence
from copy import deepcopy

import onnx

from modelmake.core.base.errors import StageError
from modelmake.stage_args.onnx import OPSETS
from modelmake.stages.onnx.opset.converter import Converter, Obstacle
from modelmake.stages.onnx.opset.inference import annotate_model, without_stale_sizes
from modelmake.stages.onnx.opset.ir_version import lowest_ir_version, set_ir_version
from modelmake.stages.onnx.protos import standard_opset

__all__ = ["convert_opset", "lowest_ir_version", "set_ir_version"]


def convert_opset(model: onnx.ModelProto, opset: int) -> onnx.ModelProto:
    """A copy of `model` for `opset`, with the same results. Follow it with `set_ir_version`."""
    sources = set(filter(None, map(standard_opset, (model, *model.functions))))
    if sources <= {opset}:
        return deepcopy(model)
    # Old models may be raised to meet each other below the range, as when they are merged.
    if opset > OPSETS[-1] or opset < min(OPSETS[0], max(sources)):
        raise StageError(f"cannot convert to opset {opset}.\nChoose one from {OPSETS[0]} to {OPSETS[-1]}.")
    if max(sources) > (newest := onnx.defs.onnx_opset_version()):
        raise StageError(
            f"the source has opset {max(sources)}, and the installed onnx knows only those up to {newest}.\n"
            "Export it for one of those."
        )
    if model.training_info:
        raise StageError(
            "the source holds training graphs, which cannot be converted.\nExport it for inference."
        )
    model = without_stale_sizes(model)
    annotated = annotate_model(model)
    converted, obstacles = Converter(model, opset).run(annotated)
    if not obstacles:
        return converted

    source = standard_opset(model) or opset
    lowering = opset < source
    others = [n for n in (OPSETS if lowering else reversed(OPSETS)) if n != opset and (n > opset) == lowering]
    works = next((n for n in others if n == source or not Converter(model, n).run(annotated)[1]), None)
    if works is None:
        remedy = "Replace those nodes in the source, or leave its opset as it is."
    else:
        remedy = f"The {'lowest' if lowering else 'highest'} opset that would work is {works}."
    raise StageError(f"cannot convert from opset {source} to {opset}. {_listing(obstacles)}\n{remedy}")


def _listing(obstacles: Sequence[Obstacle]) -> str:
    by_reason: dict[tuple[str, str], dict[str, None]] = {}
    for obstacle in obstacles:
        by_reason.setdefault((obstacle.operator, obstacle.reason), {})[obstacle.where] = None
    count = sum(map(len, by_reason.values()))
    lines = ["1 node stands in the way:" if count == 1 else f"{count} nodes stand in the way:"]
    for (operator, reason), places in by_reason.items():
        lines += [f"  {operator}: {reason}", *(f"    {place}" for place in places)]
    return "\n".join(lines)
