"""The record of a replacement, for verification: each plugin's new nodes, and the subgraphs replaced."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import onnx

from modelmake.core.store.blobs import Store
from modelmake.core.store.bundle import Bundle
from modelmake.stages.plugins.patch import Patch
from modelmake.stages.plugins.plugin import Plugin
from modelmake.stages.plugins.stand_in import StandIn


@dataclass(frozen=True)
class Replaced:
    """All the instances of one plugin."""

    name: str
    pattern: str | None
    calls: Sequence[str]
    """The names of its nodes."""
    stand_ins: Sequence[StandIn]


def save_record(store: Store, patches: Mapping[Plugin, Sequence[Patch]]) -> Bundle:
    """Store the record of the replacements. Call it before the patches are applied."""
    files, data = {}, {}
    for plugin, own in patches.items():
        if own:
            subgraphs = onnx.AttributeProto(graphs=[_subgraph(patch) for patch in own])
            files[plugin.name] = store.put(subgraphs.SerializeToString(deterministic=True))
            data[plugin.name] = {
                "pattern": plugin.pattern and plugin.pattern.path,
                "calls": [node.name for patch in own for node in patch.calls],
                "nodes": [[node.name for node in patch.nodes] for patch in own],
                "is_plain": not plugin.replaces_by_itself,
            }
    return Bundle(files, data)


def load_record(store: Store, record: Bundle) -> list[Replaced]:
    plugins = []
    for name, entry in record.data.items():
        subgraphs = onnx.AttributeProto.FromString(store.read(record.files[name])).graphs
        pairs = zip(subgraphs, entry["nodes"], strict=True)
        stand_ins = [StandIn(subgraph, nodes, entry["is_plain"]) for subgraph, nodes in pairs]
        plugins.append(Replaced(name, entry["pattern"], entry["calls"], stand_ins))
    return plugins


def _subgraph(patch: Patch) -> onnx.GraphProto:
    region, instance = patch.region, patch.region.instance
    graph = onnx.GraphProto(
        node=[region.scope.nodes[index] for index in region.nodes],
        input=[onnx.ValueInfoProto(name=name) for name in instance.inputs],
        output=[onnx.ValueInfoProto(name=name) for name in instance.outputs],
    )
    at_hand = {name for node in patch.nodes for name in node.input}.intersection(instance.inputs)
    at_hand.update(name for node in graph.node for name in node.output)
    for scope, name in region.constants:
        if name not in at_hand:
            graph.initializer.append(scope.constants[name])
            graph.initializer[-1].name = name
    return graph
