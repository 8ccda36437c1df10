"""Finds how a graph parts a value into attention heads, for an operator that does that by itself."""

from typing import NamedTuple

import numpy as np
from onnx import NodeProto, TensorProto

from modelmake.stages.onnx.nodes import Nodes
from modelmake.stages.onnx.protos import attribute, shape_of
from modelmake.stages.onnx.scopes import declared_values, producers_of
from modelmake.stages.recipes.editor import WeightEditor

SWAP_HEADS = [0, 2, 1, 3]
_SWAP_LAST = [0, 1, 3, 2]


class Heads(NamedTuple):
    """A value, and the order of its axes that gives `[batch, length, heads, head_size]`."""

    name: str
    order: list[int]


class HeadFinder:
    """Knows the shapes and the producers of the values in a model's main graph."""

    def __init__(self, editor: WeightEditor) -> None:
        graph, self._constants = editor.model.graph, editor.constants
        self._producers = producers_of(node for node in graph.node if not node.domain)
        self._types = {value.name: value.type for value in declared_values(graph)}

    def node(self, name: str, operator: str) -> NodeProto | None:
        node = self._producers.get(name)
        return node if node and node.op_type == operator else None

    def is_float32(self, name: str) -> bool:
        return name in self._types and self._types[name].tensor_type.elem_type == TensorProto.FLOAT

    def shape(self, name: str) -> list[int | str | None]:
        if name in self._constants:
            return list(self._constants[name].dims)
        return (shape_of(self._types[name]) if name in self._types else None) or []

    def sizes(self, heads: Heads) -> list[int | str | None]:
        shape = self.shape(heads.name)
        return [shape[axis] for axis in heads.order] if len(shape) == 4 else [None] * 4

    def heads(self, name: str, order: list[int]) -> Heads:
        """Look through the transposes that gave `name`."""
        while True:
            if (node := self.node(name, "Transpose")) and len(perm := attribute(node, "perm", ())) == 4:
                name, order = node.input[0], [perm[axis] for axis in order]
            elif source := self._swapped_in_three_axes(name):
                name, order = source, [_SWAP_LAST[axis] for axis in order]
            else:
                return Heads(name, order)

    def joined(self, part: Heads, new: Nodes) -> str:
        """A value as `[batch, length, heads * head_size]`. Any nodes that this takes go into `new`."""
        name, (batch, length, heads, size) = part.name, self.sizes(part)
        assert isinstance(heads, int) and isinstance(size, int)
        if part.order != sorted(part.order):
            name = new.add("Transpose", name, perm=part.order)
        elif (
            length
            and (node := self.node(name, "Reshape"))
            and self.shape(node.input[0]) == [batch, length, heads * size]
        ):
            return str(node.input[0])
        return new.add("Reshape", name, np.array([0, 0, heads * size], np.int64))

    def _swapped_in_three_axes(self, name: str) -> str | None:
        """The value whose last two axes the exporter has swapped, with the first two joined meanwhile."""
        outer = self.node(name, "Reshape")
        swap = outer and self.node(outer.input[0], "Transpose")
        inner = swap and attribute(swap, "perm") == [0, 2, 1] and self.node(swap.input[0], "Reshape")
        if not inner or len(before := self.shape(inner.input[0])) != 4 or None in before:
            return None
        is_swap = self.shape(name) == [before[axis] for axis in _SWAP_LAST]
        return inner.input[0] if is_swap and self.shape(inner.output[0])[1:] == before[2:] else None
