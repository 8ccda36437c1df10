"""An index of one graph of a model: the main one, or the body of an If, a Loop or a Scan."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import onnx

from modelmake.stages.onnx.protos import constant_tensor
from modelmake.stages.onnx.scopes import declared_values, defined_names, used_names


class Place(NamedTuple):
    """Names a value. Two bodies may each have their own value of one name."""

    scope: "GraphIndex"
    name: str


class GraphIndex:
    """An index of one graph. Nodes are known by their position, in the order that they run."""

    def __init__(
        self,
        graph: onnx.GraphProto,
        holder: tuple["GraphIndex", int] | None = None,
        path: str = "",
        hoisted: Iterable[str] = (),
    ) -> None:
        self.graph = graph
        self.holder = holder
        """The scope and the node that this one is a body of."""
        self.path = path
        """Empty for the main graph. For a body, its node's first output and attribute: "y.then_branch"."""
        self.depth: int = holder[0].depth + 1 if holder else 0
        self.nodes = list(graph.node)
        self.uses = [sorted(used_names(node)) for node in self.nodes]
        self.defined = set(defined_names(graph))
        self.types = {value.name: value for value in declared_values(graph)}
        self.constants = {tensor.name: tensor for tensor in graph.initializer}
        """The initializers, and what Constant nodes give."""
        self.hoisted = set(hoisted)
        """The initializers that were Constant nodes in the user's file."""
        self.sparse = {tensor.values.name: tensor for tensor in graph.sparse_initializer}
        self.producers: dict[str, int] = {}
        self.fixed: set[int] = set()
        """The nodes that compute from constants alone."""
        self.bodies: dict[tuple[int, str], GraphIndex] = {}
        for index, node in enumerate(self.nodes):
            self._add(index, node)

    def _add(self, index: int, node: onnx.NodeProto) -> None:
        outputs = list(filter(None, node.output))
        self.producers.update(dict.fromkeys(outputs, index))
        if all(map(self.is_fixed, self.uses[index])):
            self.fixed.add(index)
        if node.op_type == "Constant" and (value := constant_tensor(node)) is not None:
            self.constants[outputs[0]] = value
        for attribute in node.attribute:
            if attribute.HasField("g"):
                path = f"{self.path}/" * bool(self.path) + f"{next(iter(outputs), index)}.{attribute.name}"
                self.bodies[index, attribute.name] = GraphIndex(attribute.g, (self, index), path)

    def walk(self) -> Iterator["GraphIndex"]:
        """Yield this graph's index and all below it, each before its bodies."""
        yield self
        for body in self.bodies.values():
            yield from body.walk()

    def find(self, name: str) -> Place | None:
        """The value that `name` means here."""
        if name in self.defined:
            return Place(self, name)
        return self.holder[0].find(name) if self.holder else None

    def constant(self, name: str) -> onnx.TensorProto | None:
        place = self.find(name)
        return place.scope.constants.get(name) if place else None

    def is_fixed(self, name: str) -> bool:
        return self.constant(name) is not None or self.producers.get(name) in self.fixed
