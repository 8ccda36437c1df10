"""Keeps the subgraphs that plugins replaced, and puts them back into a copy to check the wiring."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import onnx

from modelmake.stages.onnx.protos import FREE_INITIALIZERS, assign
from modelmake.stages.onnx.scopes import Names, all_graphs, defined_names, rename_values, unused_names
from modelmake.stages.onnx.split.order import sort_nodes


@dataclass(frozen=True)
class StandIn:
    subgraph: onnx.GraphProto
    """The replaced nodes, with the instance's inputs and outputs, and the other constants that they use."""
    nodes: Sequence[str]
    """The names of the nodes that replaced it."""
    is_plain: bool
    """Whether the new nodes are one node, with the subgraph's inputs and outputs in their order."""


def put_back(model: onnx.ModelProto, stand_ins: Iterable[StandIn]) -> None:
    """The subgraphs' constants become initializers of the main graph. Some of them may be slots."""
    owners = {name: stand_in for stand_in in stand_ins for name in stand_in.nodes}
    if not owners:
        return
    model.ir_version = max(model.ir_version, FREE_INITIALIZERS)
    names = unused_names(model.graph)
    for graph in reversed(all_graphs(model.graph)):
        nodes = []
        for node in graph.node:
            if (stand_in := owners.get(node.name)) is None:
                nodes.append(node)
            elif node.name == stand_in.nodes[0]:
                subgraph = _wired(stand_in, node, names)
                nodes += subgraph.node
                model.graph.initializer.extend(subgraph.initializer)
        assign(graph.node, nodes)
    sort_nodes(model.graph, "the model with its subgraphs put back")


def _wired(stand_in: StandIn, call: onnx.NodeProto, names: Names) -> onnx.GraphProto:
    subgraph = onnx.GraphProto()
    subgraph.CopyFrom(stand_in.subgraph)
    own = [value.name for value in (*subgraph.input, *subgraph.output)]
    # The artifact's own node says where the subgraph goes, so that a fault in its wiring shows.
    ends = dict(zip(own, [*call.input, *call.output] if stand_in.is_plain else own, strict=True))
    ends = {old: new for old, new in ends.items() if old not in {t.name for t in subgraph.initializer}}
    inner = {name: names.fresh(name) for name in defined_names(subgraph) if name and name not in ends}
    rename_values(subgraph, ends | inner, names.fresh)
    for node in subgraph.node:
        node.ClearField("name")
    return subgraph
