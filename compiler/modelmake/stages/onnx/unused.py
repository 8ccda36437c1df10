"""Removes from a graph what none of its outputs needs."""

import onnx

from modelmake.stages.onnx.protos import keep
from modelmake.stages.onnx.scopes import producers_of, used_names


def drop_unused_nodes(graph: onnx.GraphProto) -> set[str]:
    """Remove the nodes that no output needs, and return the names of the values that are needed."""
    producers = producers_of(graph.node)
    needed = {value.name for value in graph.output}
    pending = list(needed)
    while pending:
        if node := producers.get(pending.pop()):
            new = used_names(node) - needed
            needed |= new
            pending += new
    keep(graph.node, lambda node: not needed.isdisjoint(node.output))
    return needed


def drop_unused(graph: onnx.GraphProto) -> None:
    """Remove the nodes and weights that no output needs. The inputs stay."""
    needed = drop_unused_nodes(graph) | {value.name for value in graph.input}
    for entries in (graph.initializer, graph.value_info):
        keep(entries, lambda entry: entry.name in needed)
    keep(graph.sparse_initializer, lambda tensor: tensor.values.name in needed)
