"""Walks and renames the values of a graph, with the scopes that its subgraphs open."""

from collections import ChainMap, Counter
from collections.abc import Callable, Iterable, Iterator, Mapping

import onnx


def subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield attribute.g
        yield from attribute.graphs


def all_nodes(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    """The nodes, each followed by those of its subgraphs."""
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from all_nodes(graph.node)


def model_nodes(model: onnx.ModelProto) -> Iterator[onnx.NodeProto]:
    """Every node, in subgraphs and local functions too."""
    for body in (model.graph, *model.functions):
        yield from all_nodes(body.node)


def count_operators(model: onnx.ModelProto) -> dict[str, int]:
    kinds = Counter(
        node.op_type if node.domain in ("", "ai.onnx") else f"{node.domain}::{node.op_type}"
        for node in model_nodes(model)
    )
    return dict(sorted(kinds.items()))


def all_graphs(graph: onnx.GraphProto) -> list[onnx.GraphProto]:
    """A graph and the subgraphs below it, outer ones first."""
    return [graph, *(inner for node in all_nodes(graph.node) for inner in subgraphs(node))]


def declared_values(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    """A graph's `value_info`, outputs and inputs. Of two entries for one value, the later one counts."""
    return [*graph.value_info, *graph.output, *graph.input]


def all_initializers(graph: onnx.GraphProto) -> dict[str, onnx.TensorProto]:
    """The initializers of a graph and of its subgraphs, by name."""
    return {tensor.name: tensor for part in all_graphs(graph) for tensor in part.initializer}


def producers_of(nodes: Iterable[onnx.NodeProto]) -> dict[str, onnx.NodeProto]:
    """The node that gives each value."""
    return {name: node for node in nodes for name in node.output if name}


def readers_of(nodes: Iterable[onnx.NodeProto]) -> dict[str, list[onnx.NodeProto]]:
    """The nodes that have each value as an input, each node once."""
    readers: dict[str, list[onnx.NodeProto]] = {}
    for node in nodes:
        for name in dict.fromkeys(filter(None, node.input)):
            readers.setdefault(name, []).append(node)
    return readers


def stored_names(graph: onnx.GraphProto) -> list[str]:
    """The names of the initializers, dense and sparse."""
    return [t.name for t in graph.initializer] + [t.values.name for t in graph.sparse_initializer]


def defined_names(graph: onnx.GraphProto) -> list[str]:
    """The values of this graph's own scope."""
    computed = [name for node in graph.node for name in node.output if name]
    return list(dict.fromkeys([value.name for value in graph.input] + stored_names(graph) + computed))


def used_names(node: onnx.NodeProto) -> set[str]:
    """The node's inputs, and the outer values that its subgraphs read."""
    used = set(node.input)
    for graph in subgraphs(node):
        used |= graph_reads(graph).difference(defined_names(graph))
    return used - {""}


def graph_reads(graph: onnx.GraphProto) -> set[str]:
    """The values that a graph returns, or that its nodes read."""
    return {value.name for value in graph.output}.union(*map(used_names, graph.node)) - {""}


def rename_values(
    graph: onnx.GraphProto, names: Mapping[str, str], local: Callable[[str], str] = str
) -> None:
    """Rename by `names`. A value that a subgraph defines is another value, and is named by `local`."""
    for value in (*declared_values(graph), *graph.initializer):
        value.name = names.get(value.name, value.name)
    for sparse in graph.sparse_initializer:
        sparse.values.name = names.get(sparse.values.name, sparse.values.name)
    for annotation in graph.quantization_annotation:
        annotation.tensor_name = names.get(annotation.tensor_name, annotation.tensor_name)
        for entry in annotation.quant_parameter_tensor_names:
            entry.value = names.get(entry.value, entry.value)
    for node in graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]
        node.output[:] = [names.get(name, name) for name in node.output]
        for inner in subgraphs(node):
            own = {name: local(name) for name in defined_names(inner)}
            rename_values(inner, ChainMap(own, names), local)  # type: ignore[arg-type]


class Names:
    """Hands out names that differ from each other, and from those taken at the start."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken = dict.fromkeys(taken, 1)

    def fresh(self, wanted: str) -> str:
        name = wanted
        while name in self._taken:
            self._taken[wanted] += 1
            name = f"{wanted}_{self._taken[wanted]}"
        self._taken[name] = 1
        return name


def unused_names(graph: onnx.GraphProto) -> Names:
    """Hands out names that no value or node of `graph` has, in its subgraphs too."""
    taken: list[str] = []
    for part in all_graphs(graph):
        taken += defined_names(part)
        taken += (named.name for named in (*part.output, *part.value_info, *part.node))
    return Names(taken)
