"""`StoredRecipes`: the recipes of one table, as they travel between actions."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import onnx
from onnx import NodeProto, TensorProto, ValueInfoProto, helper

from modelmake.core.store.blobs import Store
from modelmake.core.store.bundle import Bundle

DOMAIN = "modelmake"
"""The domain of the nodes that call a function of `steps`."""

_FILE = "recipes"


class Result(NamedTuple):
    """A tensor that a step gives, without its value."""

    name: str
    data_type: int
    dims: Sequence[int]

    @classmethod
    def like(cls, tensor: TensorProto, name: str | None = None) -> "Result":
        return cls(name or tensor.name, tensor.data_type, list(tensor.dims))

    @classmethod
    def described(cls, value: ValueInfoProto) -> "Result":
        kind = value.type.tensor_type
        return cls(value.name, kind.elem_type, [dim.dim_value for dim in kind.shape.dim])


@dataclass(frozen=True)
class StoredRecipes:
    """Steps in an order in which they can run, the tensors that they start from, and the slots to fill."""

    table: int
    opset: int
    nodes: Sequence[NodeProto]
    sources: Mapping[str, TensorProto]
    results: Mapping[str, Result]
    """The type and the shape of what each step gives."""
    outputs: Sequence[str]

    @classmethod
    def load(cls, store: Store, bundle: Bundle) -> "StoredRecipes":
        model = onnx.ModelProto.FromString(store.read(bundle.files[_FILE]))
        graph = model.graph
        sources, outputs = {t.name: t for t in graph.initializer}, [value.name for value in graph.output]
        results = {value.name: Result.described(value) for value in graph.value_info}
        return cls(bundle.data["table"], model.opset_import[0].version, graph.node, sources, results, outputs)

    def save(self, store: Store) -> Bundle:
        """Store the steps and the sources that the outputs need."""
        nodes = self.steps_for(self.outputs)
        used = {name for node in nodes for name in node.input}
        sources = [tensor for name, tensor in self.sources.items() if name in used]
        graph = onnx.GraphProto(
            node=nodes,
            initializer=sources,
            value_info=[
                helper.make_tensor_value_info(*self.results[n]) for node in nodes for n in node.output
            ],
            output=[ValueInfoProto(name=name) for name in self.outputs],
        )
        model = onnx.ModelProto(graph=graph, opset_import=[helper.make_opsetid("", self.opset)])
        return Bundle({_FILE: store.put(model.SerializeToString(deterministic=True))}, {"table": self.table})

    def steps_for(self, names: Iterable[str]) -> list[NodeProto]:
        """The steps that compute these values, in order."""
        found: set[int] = set()
        pending = list(names)
        while pending:
            if (position := self._positions.get(pending.pop())) is not None and position not in found:
                found.add(position)
                pending += self.nodes[position].input
        return [self.nodes[position] for position in sorted(found)]

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {name: position for position, node in enumerate(self.nodes) for name in node.output}
