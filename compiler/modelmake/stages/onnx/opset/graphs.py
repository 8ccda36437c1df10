"""Walks over graphs and their subgraphs, and the plain edits that know no operator."""

from collections.abc import Callable, Iterable, Iterator, Mapping

import onnx

from modelmake.stages.onnx.slots import slot_of

STANDARD = ("", "ai.onnx")
"""Both spellings of the standard operators' domain."""


def standard_opset(owner: onnx.ModelProto | onnx.FunctionProto) -> int | None:
    return next((entry.version for entry in owner.opset_import if entry.domain in STANDARD), None)


def set_standard_opset(owner: onnx.ModelProto | onnx.FunctionProto, opset: int) -> None:
    for entry in owner.opset_import:
        if entry.domain in STANDARD:
            entry.version = opset


def subgraphs(node: onnx.NodeProto) -> Iterator[tuple[str, onnx.GraphProto]]:
    """Each graph that the node holds, with the name of its attribute."""
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield attribute.name, attribute.g
        for graph in attribute.graphs:
            yield attribute.name, graph


def all_nodes(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    for node in nodes:
        yield node
        for _, graph in subgraphs(node):
            yield from all_nodes(graph.node)


def all_graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for node in graph.node:
        for _, inner in subgraphs(node):
            yield from all_graphs(inner)


def reads(node: onnx.NodeProto) -> Iterator[str]:
    """The values that a node reads, itself or in its subgraphs."""
    yield from node.input
    for _, graph in subgraphs(node):
        yield from graph_reads(graph)


def graph_reads(graph: onnx.GraphProto) -> set[str]:
    return {value.name for value in graph.output}.union(*map(reads, graph.node)) - {""}


def rename(nodes: Iterable[onnx.NodeProto], new_name: Callable[[str], str]) -> None:
    for node in all_nodes(nodes):
        node.input[:] = [name and new_name(name) for name in node.input]
        node.output[:] = [name and new_name(name) for name in node.output]
        for _, graph in subgraphs(node):
            for values in (graph.input, graph.output, graph.value_info, graph.initializer):
                for value in values:
                    value.name = new_name(value.name)


def bind(nodes: Iterable[onnx.NodeProto], arguments: Mapping[str, onnx.AttributeProto]) -> None:
    """Replace each reference to a function's attribute by its value, or leave it out if it has none."""
    for node in all_nodes(nodes):
        for attribute in [attribute for attribute in node.attribute if attribute.ref_attr_name]:
            if attribute.ref_attr_name in arguments:
                name = attribute.name
                attribute.CopyFrom(arguments[attribute.ref_attr_name])
                attribute.name = name
            else:
                node.attribute.remove(attribute)


def replace_nodes(graph: onnx.GraphProto, nodes: list[onnx.NodeProto], were_read: set[str]) -> None:
    """Give `graph` these nodes, less those, and the constants, that the change left with no reader."""
    never_read = {name for node in graph.node for name in node.output if name not in were_read} - {""}
    needed = {value.name for values in (graph.input, graph.output) for value in values}
    # ONNX Runtime loads graphs that are out of order, where a reader comes before its producer.
    made: set[str] = set()
    for node in nodes:
        needed.update(name for name in reads(node) if name not in made)
        made.update(node.output)
    needed -= {t.name for t in graph.initializer} - {v.name for v in (*graph.input, *graph.output)}
    kept = []
    for node in reversed(nodes):
        outputs = set(node.output) - {""}
        if node.domain not in STANDARD or outputs & needed or outputs & never_read:
            kept.append(node)
            needed.update(reads(node))
    gone = were_read - needed - {tensor.name for tensor in graph.initializer if slot_of(tensor)}
    graph.ClearField("node")
    graph.node.extend(reversed(kept))
    for values in (graph.initializer, graph.value_info):
        for index in reversed([index for index, value in enumerate(values) if value.name in gone]):
            del values[index]


class Names:
    """Hands out names that no value or node of a graph has."""

    def __init__(self, graph: onnx.GraphProto) -> None:
        self._counts: dict[str, int] = {}
        self._taken: set[str] = set()
        for part in all_graphs(graph):
            for values in (part.input, part.output, part.value_info, part.initializer, part.node):
                self._taken.update(value.name for value in values)
            self._taken.update(tensor.values.name for tensor in part.sparse_initializer)
            self._taken.update(name for node in part.node for name in node.output)

    def fresh(self, stem: str) -> str:
        name = stem
        while name in self._taken:
            self._counts[stem] = self._counts.get(stem, 1) + 1
            name = f"{stem}_{self._counts[stem]}"
        self._taken.add(name)
        return name
