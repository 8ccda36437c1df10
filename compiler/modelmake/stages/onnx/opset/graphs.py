"""The plain edits of a conversion, which know no operator."""

from collections.abc import Callable, Iterable, Iterator, Mapping

import onnx

from modelmake.stages.onnx.scopes import Names, all_graphs, all_nodes, defined_names, subgraphs
from modelmake.stages.onnx.slots import slot_of

STANDARD = ("", "ai.onnx")
"""Both spellings of the standard operators' domain."""


def standard_opset(owner: onnx.ModelProto | onnx.FunctionProto) -> int | None:
    return next((entry.version for entry in owner.opset_import if entry.domain in STANDARD), None)


def set_standard_opset(owner: onnx.ModelProto | onnx.FunctionProto, opset: int) -> None:
    for entry in owner.opset_import:
        if entry.domain in STANDARD:
            entry.version = opset


def reads(node: onnx.NodeProto) -> Iterator[str]:
    """The values that a node reads, itself or in its subgraphs."""
    yield from node.input
    for graph in subgraphs(node):
        yield from graph_reads(graph)


def graph_reads(graph: onnx.GraphProto) -> set[str]:
    return {value.name for value in graph.output}.union(*map(reads, graph.node)) - {""}


def rename(nodes: Iterable[onnx.NodeProto], new_name: Callable[[str], str]) -> None:
    for node in all_nodes(nodes):
        node.input[:] = [name and new_name(name) for name in node.input]
        node.output[:] = [name and new_name(name) for name in node.output]
        for graph in subgraphs(node):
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


def unused_names(graph: onnx.GraphProto) -> Names:
    """Hands out names that no value or node of `graph` has."""
    taken: list[str] = []
    for part in all_graphs(graph):
        taken += defined_names(part)
        taken += (named.name for named in (*part.output, *part.value_info, *part.node))
    return Names(taken)
