"""Makes the nodes that take the place of one instance."""

from collections.abc import Collection, Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import onnx_graphsurgeon as gs
from onnx_graphsurgeon.exporters.onnx_exporter import OnnxExporter, dtype_to_onnx

from modelmake.stages.onnx.scopes import Names
from modelmake.stages.plugins.graph_index import Place
from modelmake.stages.plugins.graphsurgeon import LazyConstant, SurgeonGraph
from modelmake.stages.plugins.plugin import Plugin
from modelmake.stages.plugins.region import Region


@dataclass(frozen=True)
class Patch:
    plugin: Plugin
    region: Region
    nodes: Sequence[onnx.NodeProto]
    calls: Sequence[onnx.NodeProto]
    """The plugin's own nodes, among `nodes`."""
    initializers: Sequence[onnx.TensorProto] = ()
    read: Collection[Place] = ()
    """The constants whose values went into making it."""


def make_patch(plugin: Plugin, region: Region, values: Names, node_names: Names) -> Patch | None:
    """Make the patch for one region. None if the plugin's `replace_with_plugin` leaves it as it is."""
    if plugin.replaces_by_itself:
        patch = _Custom(plugin, region, values).patch()
    else:
        node = plugin.node(region.instance)
        patch = Patch(plugin, region, [node], [node])
    if patch is None:
        return None
    for node in patch.nodes:
        node.name = node_names.fresh(node.name or node.op_type)
    return patch


class _Custom:
    """Calls `replace_with_plugin` on a graph that holds the instance alone.

    Such functions cut every consumer off their inputs and clean the whole graph up. Here that can harm
    nothing else, and takes no longer in a large model.
    """

    def __init__(self, plugin: Plugin, region: Region, values: Names) -> None:
        self._plugin = plugin
        self._region = region
        self._values = values
        self._instance = instance = region.instance
        self._reader = plugin.reader.fresh()
        self._subgraph = SurgeonGraph(
            plugin.model,
            self._reader,
            region.scope,
            region.nodes,
            dict.fromkeys(instance.inputs),
            instance.outputs,
        )
        self._sources = {id(tensor): name for name, tensor in self._subgraph.tensors.items()}
        # The graph's outputs stand for the rest of the model, which a function may move over to new tensors
        # of its own.
        graph = self._subgraph.graph
        self._results = list(graph.outputs)
        self._consumers = [
            gs.Node("Identity", inputs=[tensor], outputs=[gs.Variable(f"{tensor.name}/used")])
            for tensor in self._results
        ]
        self._ends = [node.outputs[0] for node in self._consumers]
        graph.nodes += self._consumers
        graph.outputs = [*self._results, *self._ends]

    def patch(self) -> Patch | None:
        plugin, instance, subgraph = self._plugin, self._instance, self._subgraph
        assert plugin.pattern is not None
        before = _outline(self._live_nodes())
        try:
            plugin.pattern.call(
                "replace_with_plugin",
                graph=subgraph.graph,
                input_tensors=[subgraph.tensor(name) for name in instance.inputs],
                output_tensors=[subgraph.tensor(name) for name in instance.outputs],
                attrs=deepcopy(dict(instance.attributes)) or None,
                op=plugin.metadata.op,
            )
        finally:
            self._reader.check()
        self._follow_outputs()
        if _outline(self._live_nodes()) == before and not self._has_new_values():
            return None
        self._fold_literals()
        live = self._live_nodes()
        initializers = list(self._rename(live))
        try:
            nodes = [OnnxExporter.export_node(node) for node in live]
        except (TypeError, ValueError) as error:
            raise self._error(f"made a node that ONNX cannot hold: {error}") from error
        calls = [node for node in nodes if self._is_call(node)]
        for node in calls:
            plugin.mark(node)
        for node in nodes:
            node.name = "" if node.name.startswith("onnx_graphsurgeon_") else node.name
        return Patch(plugin, self._region, nodes, calls, initializers, self._reader.read)

    def _follow_outputs(self) -> None:
        ends = set(map(id, self._ends))
        outputs = [tensor for tensor in self._subgraph.graph.outputs if id(tensor) not in ends]
        if len(outputs) != len(self._results):
            raise self._error("must leave a node that gives each of the outputs.")
        self._results = [
            consumer.inputs[0] if consumer.inputs and consumer.inputs[0] is not old else output
            for consumer, old, output in zip(self._consumers, self._results, outputs, strict=True)
        ]

    def _has_new_values(self) -> bool:
        constants = [(name, t) for name, t in self._subgraph.tensors.items() if isinstance(t, gs.Constant)]
        constants += [(self._sources[id(tensor)], value) for tensor, value in self._literals()]
        return not all(self._is_as_given(name, tensor) for name, tensor in constants)

    def _literals(self) -> list[tuple[Any, Any]]:
        """The tensors that the copied graph's own Constant nodes still give, each with its value."""
        return [
            (tensor, node.attrs["value"])
            for node in self._subgraph.literals
            if node.op == "Constant" and isinstance(node.attrs.get("value"), gs.Constant)
            for tensor in node.outputs
            if id(tensor) in self._sources
        ]

    def _fold_literals(self) -> None:
        """The model has their values already. Exported as nodes, they would be there twice."""
        for tensor, value in self._literals():
            tensor.inputs.clear()
            tensor.to_constant(value._values)

    def _live_nodes(self) -> list[Any]:
        """The nodes that the outputs come from, in the graph's order."""
        live: dict[int, Any] = {}
        pending = list(self._results)
        while pending:
            tensor = pending.pop()
            if len(tensor.inputs) > 1:
                raise self._error(f'left two nodes that give "{tensor.name}".\nClear its inputs first.')
            for node in tensor.inputs:
                if id(node) not in live:
                    live[id(node)] = node
                    pending += node.inputs
        order = {id(node): position for position, node in enumerate(self._subgraph.graph.nodes)}
        return sorted(live.values(), key=lambda node: order.get(id(node), len(order)))

    def _rename(self, live: Sequence[Any]) -> Iterator[onnx.TensorProto]:
        """Give each tensor its name in the model, and yield the constants that the model lacks."""
        outputs = self._results
        if len(set(map(id, outputs))) < len(outputs) or not all(tensor.inputs for tensor in outputs):
            raise self._error("must leave a node that gives each of the outputs.")
        kept = {id(tensor): name for tensor, name in zip(outputs, self._instance.outputs, strict=True)}
        for tensor in {id(t): t for node in live for t in (*node.inputs, *node.outputs) if t.name}.values():
            source = self._sources.get(id(tensor))
            if id(tensor) in kept:
                tensor.name = kept[id(tensor)]
            elif tensor.inputs:
                tensor.name = self._values.fresh(tensor.name)
            elif source and self._is_as_given(source, tensor):
                tensor.name = source
            elif isinstance(tensor, gs.Constant):
                tensor.name = self._values.fresh(tensor.name)
                dtype = onnx.helper.tensor_dtype_to_np_dtype(dtype_to_onnx(tensor.export_dtype))
                yield onnx.numpy_helper.from_array(np.asarray(tensor.values).astype(dtype), tensor.name)
            else:
                raise self._error(f'uses "{tensor.name}", which is no input, and which no node gives.')

    def _is_as_given(self, name: str, tensor: Any) -> bool:
        place = self._region.scope.find(name)
        if place is None or name not in place.scope.constants:
            return name in self._instance.inputs
        if not isinstance(tensor, gs.Constant):
            return True
        if isinstance(tensor._values, LazyConstant):
            return tensor._values.place == place
        given, values = onnx.numpy_helper.to_array(self._reader.load(place)), np.asarray(tensor.values)
        return given.dtype == values.dtype and np.array_equal(given, values)

    def _is_call(self, node: onnx.NodeProto) -> bool:
        region = self._region
        if node.op_type == self._plugin.metadata.op:
            return True
        kept = any(region.scope.nodes[index].op_type == node.op_type for index in region.nodes)
        return not kept and (bool(node.domain) or not self._plugin.is_standard(node.op_type))

    def _error(self, message: str) -> Exception:
        return self._plugin.error(self._instance, f"replace_with_plugin() {message}")


def _outline(nodes: Sequence[Any]) -> set[object]:
    """Lists and numbers count by value, and all else by identity, so that no weight is read for it."""
    return {
        (
            id(node),
            node.op,
            node.domain,
            *map(id, node.inputs),
            *(
                (k, repr(v) if isinstance(v, list | int | float | str) else id(v))
                for k, v in node.attrs.items()
            ),
        )
        for node in nodes
    }
