"""Puts the transformed parts of a model side by side again, as `parts.split` found them."""

from collections.abc import Iterable, Mapping
from typing import Any

import onnx

from modelmake.core.base.errors import StageError
from modelmake.runtime.decoding import ENCODER
from modelmake.stages.onnx.parts import PARTS
from modelmake.stages.onnx.protos import assign, local_functions
from modelmake.stages.onnx.scopes import Names, all_graphs, all_nodes, defined_names, rename_values
from modelmake.stages.onnx.slots import Graph
from modelmake.stages.transform.inheritance import can_generate
from modelmake.stages.transform.pairing import Signature

_REMEDY = "Have it treat them alike, or transform one alone with target.part()."


def join_parts(parts: Mapping[str, Graph], sources: Mapping[str, onnx.ModelProto], who: str) -> Graph:
    """One slot graph of `parts`, which the function `who` made from `sources`."""
    models = {name: part.model for name, part in parts.items()}
    for name, model in models.items():
        _require_same_role(name, model, sources[name], who)
    first, *_ = each = list(models.values())
    joined = onnx.ModelProto()
    joined.CopyFrom(first)
    joined.ir_version = max(model.ir_version for model in each)
    opsets = _shared(({e.domain: e for e in m.opset_import} for m in each), "versions of the opset", who)
    assign(joined.opset_import, opsets)
    assign(joined.functions, _shared(map(local_functions, each), "bodies of the local function", who))
    metadata = _shared(({e.key: e for e in m.metadata_props} for m in each), "values of the metadata", who)
    assign(joined.metadata_props, [onnx.StringStringEntryProto(key=PARTS, value=",".join(parts)), *metadata])
    joined.graph.CopyFrom(onnx.GraphProto(name=first.graph.name))
    for name, model in models.items():
        _add(joined.graph, name, model)
    return Graph(joined, {name: d for part in parts.values() for name, d in part.dimensions.items()})


def _require_same_role(name: str, model: onnx.ModelProto, source: onnx.ModelProto, who: str) -> None:
    """The parts are run, and checked, by the names of their inputs and outputs."""
    (inputs, outputs), old = Signature.of(model), Signature.of(source)
    if name == ENCODER:
        fits = {spec.name for spec in inputs} == {spec.name for spec in old.inputs}
        fits &= {spec.name for spec in outputs} >= {spec.name for spec in old.outputs}
    else:
        fits = can_generate(model, has_encoder=True)
    if not fits:
        raise StageError(
            f'{who} changed the inputs or outputs of "{name}", so the parts no longer work together.\n'
            f'Keep those, or transform it alone, as target.part("{name}").'
        )


def _shared(tables: Iterable[Mapping[Any, Any]], what: str, who: str) -> list[Any]:
    """The entries of all the parts, which a model holds only once."""
    entries: dict[Any, Any] = {}
    for table in tables:
        for key, entry in table.items():
            if entries.setdefault(key, entry) != entry:
                raise StageError(f"{who} gave the parts different {what} {key or 'ai.onnx'!r}.\n{_REMEDY}")
    return list(entries.values())


def _add(joined: onnx.GraphProto, part: str, model: onnx.ModelProto) -> None:
    """Add a part. A weight that an earlier part has too is there once, and other names make way."""
    graph = model.graph
    weights = {tensor.name: tensor for tensor in joined.initializer}
    shared = {tensor.name for tensor in graph.initializer if weights.get(tensor.name) == tensor}
    renamed = {spec.name: f"{part}/{spec.name}" for side in Signature.of(model) for spec in side}
    taken = {name for scope in all_graphs(joined) for name in defined_names(scope)} | set(renamed.values())
    own = [name for scope in all_graphs(graph) for name in defined_names(scope)]
    names = Names([*taken, *own])
    clashes = {name: names.fresh(name) for name in dict.fromkeys(own) if name in taken and name not in shared}
    rename_values(graph, clashes | renamed, lambda name: clashes.get(name, name))
    node_names = Names(node.name for node in all_nodes(joined.node))
    for node in graph.node:
        node.name = node.name and node_names.fresh(node.name)
    joined.initializer.extend(tensor for tensor in graph.initializer if tensor.name not in shared)
    listed = {value.name for value in joined.input}
    joined.input.extend(value for value in graph.input if value.name not in listed)
    joined.value_info.extend(value for value in graph.value_info if value.name not in shared)
    joined.sparse_initializer.extend(graph.sparse_initializer)
    joined.node.extend(graph.node)
    joined.output.extend(graph.output)
