"""The plain edits of a conversion, which know no operator."""

from collections.abc import Callable, Iterable, Mapping

import onnx

from modelmake.stages.onnx.protos import STANDARD, assign, keep
from modelmake.stages.onnx.scopes import all_nodes, subgraphs, used_names
from modelmake.stages.onnx.slots import slot_of


def set_standard_opset(owner: onnx.ModelProto | onnx.FunctionProto, opset: int) -> None:
    for entry in owner.opset_import:
        if entry.domain in STANDARD:
            entry.version = opset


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
        needed.update(name for name in used_names(node) if name not in made)
        made.update(node.output)
    needed -= {t.name for t in graph.initializer} - {v.name for v in (*graph.input, *graph.output)}
    kept = []
    for node in reversed(nodes):
        outputs = set(node.output) - {""}
        if node.domain not in STANDARD or outputs & needed or outputs & never_read:
            kept.append(node)
            needed.update(used_names(node))
    gone = were_read - needed - {tensor.name for tensor in graph.initializer if slot_of(tensor)}
    assign(graph.node, reversed(kept))
    for values in (graph.initializer, graph.value_info):
        keep(values, lambda value: value.name not in gone)
