"""A folded model's values: their types and shapes, and the nodes that give and read each."""

from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import onnx
from onnx import NodeProto, TensorProto

from modelmake.runtime.tensors import Array
from modelmake.stages.onnx.protos import attribute, constant_tensor, read_tensor, shape_of
from modelmake.stages.onnx.scopes import (
    Names,
    all_graphs,
    all_initializers,
    all_nodes,
    declared_values,
    defined_names,
    producers_of,
    readers_of,
    rename_values,
    subgraphs,
)

MOVING = frozenset(
    """Compress Concat DepthToSpace Dropout Expand Flatten Gather GatherElements GatherND Identity Pad Reshape
    ScatterElements ScatterND Slice SpaceToDepth Split Squeeze Tile Transpose Trilu Unsqueeze
    Where""".split()  # noqa: SIM905
)
"""Operators whose results hold elements of their inputs, unchanged."""

_FLOAT, _HALF = "tensor(float)", "tensor(float16)"


class Parameter(NamedTuple):
    """A value in one place of a node, as the operator's schema sees it."""

    name: str
    variable: str
    allowed: frozenset[str]

    @property
    def takes_both(self) -> bool:
        return {_FLOAT, _HALF} <= self.allowed


class Flow:
    """An index of a model's values, with those of its subgraphs.

    It renames the values that two subgraphs both define, so that a name means one value.
    `folder` has the model's external data. A slot graph has none, and its weights cannot be read.
    """

    def __init__(self, model: onnx.ModelProto, folder: Path = Path()) -> None:
        rename_values(model.graph, {}, Names(defined_names(model.graph)).fresh)
        self.model = model
        self.nodes = list(all_nodes(model.graph.node))
        self.producers = producers_of(self.nodes)
        self.readers = readers_of(self.nodes)
        self.constants = all_initializers(model.graph)
        self.types: dict[str, int] = {}
        """Element types. That of a sequence, a map or an optional is 0."""
        self.shapes: dict[str, Sequence[int | str | None] | None] = {}
        self._folder = folder
        self._opsets = {entry.domain: entry.version for entry in model.opset_import}
        for graph in all_graphs(model.graph):
            for value in declared_values(graph):
                if value.type.tensor_type.elem_type or value.type.WhichOneof("value") in _CONTAINERS:
                    self.types[value.name] = value.type.tensor_type.elem_type
                    self.shapes[value.name] = shape_of(value.type)
        for node in self.nodes:
            if node.op_type == "Constant" and (tensor := constant_tensor(node)):
                self.constants[node.output[0]] = tensor
        for name, tensor in self.constants.items():
            self.types[name], self.shapes[name] = tensor.data_type, list(tensor.dims)
        known = -1
        while known < len(self.types):
            known = len(self.types)
            for node in self.nodes:
                self._infer_types(node)

    def is_float32(self, name: str) -> bool:
        return self.types.get(name) == TensorProto.FLOAT

    def floats(self, names: Sequence[str]) -> list[str]:
        return [name for name in names if self.is_float32(name)]

    def array(self, name: str) -> Array:
        """A constant's values."""
        return read_tensor(self.constants[name], self._folder)

    def parameters(self, node: NodeProto) -> tuple[list[Parameter], list[Parameter]] | None:
        """A node's inputs and its outputs, or None for an unknown operator."""
        schema = _schema(node.domain, node.op_type, self._opsets.get(node.domain, 0))
        if schema is None:
            return None
        return list(_bound(node.input, schema[0])), list(_bound(node.output, schema[1]))

    def _infer_types(self, node: NodeProto) -> None:
        """Infer a node's unknown types from its known ones. onnx's own inference stops at a plugin."""
        if node.op_type == "Cast":
            self.types.setdefault(node.output[0], attribute(node, "to"))
        elif not any(subgraphs(node)) and (sides := self.parameters(node)):
            present = [parameter for side in sides for parameter in side if parameter.name]
            known = {p.variable: self.types[p.name] for p in present if p.name in self.types}
            self.types.update(
                (p.name, known[p.variable])
                for p in present
                if p.name not in self.types and p.variable in known
            )


_CONTAINERS = ("sequence_type", "map_type", "optional_type")
_Formal = tuple[str, frozenset[str]]


def _bound(names: Sequence[str], formals: Sequence[_Formal]) -> Iterator[Parameter]:
    """Pair each value with its formal parameter. The last of those may take any number of values."""
    for index, name in enumerate(names):
        yield Parameter(name, *(formals[min(index, len(formals) - 1)] if formals else ("", frozenset())))


@cache
def _schema(domain: str, operator: str, version: int) -> tuple[list[_Formal], list[_Formal]] | None:
    if onnx.defs.has(operator, version, domain):
        schema: Any = onnx.defs.get_schema(operator, version, domain)
        spelling = "type_str"
    elif schema := _runtime_schemas().get((domain, operator)):
        spelling = "typeStr"
    else:
        return None
    inputs, outputs = (
        [(getattr(formal, spelling), frozenset(formal.types)) for formal in side]
        for side in (schema.inputs, schema.outputs)
    )
    return inputs, outputs


@cache
def _runtime_schemas() -> dict[tuple[str, str], Any]:
    """ONNX Runtime's own operators, such as its fused attention."""
    from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema

    return {(s.domain, s.name): s for s in get_all_operator_schema() if s.domain in ("", "com.microsoft")}
