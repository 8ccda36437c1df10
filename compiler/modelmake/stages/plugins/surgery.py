"""Applies all patches to a model at once, in time that grows linearly with it."""

from collections.abc import Sequence
from graphlib import CycleError, TopologicalSorter

import onnx

from modelmake.core.base.errors import StageError
from modelmake.stages.onnx.protos import FREE_INITIALIZERS, assign, keep, with_inferred_shapes
from modelmake.stages.onnx.scopes import Names, all_graphs, used_names
from modelmake.stages.onnx.split.order import sort_nodes
from modelmake.stages.plugins.graph_index import GraphIndex
from modelmake.stages.plugins.patch import Patch


def apply_patches(model: onnx.ModelProto, main: GraphIndex, patches: Sequence[Patch], values: Names) -> None:
    """Apply the patches to the model in place. Afterwards `main` and its bodies no longer describe it."""
    scopes = list(main.walk())
    by_scope: dict[GraphIndex, list[Patch]] = {}
    for patch in patches:
        by_scope.setdefault(patch.region.scope, []).append(patch)
    _declare_outputs(model, scopes, by_scope)
    # Bodies come first, since putting a node back copies those that it holds.
    for scope in reversed(scopes):
        if scope in by_scope:
            _rewrite(scope, by_scope[scope], values, model.ir_version)
    _drop_constants(model.graph, {place.name for patch in patches for place in patch.region.constants})
    try:
        sort_nodes(model.graph, "the model")
    except StageError:
        raise _cycle(model, patches) from None
    imported = {entry.domain for entry in model.opset_import}
    for domain in sorted({node.domain for patch in patches for node in patch.nodes} - imported - {""}):
        model.opset_import.add(domain=domain, version=1)


def _declare_outputs(
    model: onnx.ModelProto, scopes: Sequence[GraphIndex], patches: dict[GraphIndex, list[Patch]]
) -> None:
    """Record the types of the plugins' outputs now. Inference cannot find them once the plugins are in."""
    if (inferred := with_inferred_shapes(model, data_prop=False)) is None:
        return
    dimensions = {d.dim_param for s in scopes for v in s.types.values() for d in v.type.tensor_type.shape.dim}
    for scope, graph in zip(scopes, _graphs(inferred.graph), strict=True):
        outputs = {name for patch in patches.get(scope, ()) for name in patch.region.instance.outputs}
        for value in graph.value_info:
            if value.name in outputs and value.name not in scope.types:
                for dimension in value.type.tensor_type.shape.dim:
                    if dimension.dim_param and dimension.dim_param not in dimensions:
                        dimension.ClearField("dim_param")
                scope.graph.value_info.append(value)


def _graphs(graph: onnx.GraphProto) -> list[onnx.GraphProto]:
    """A graph and its bodies, in the order of `GraphIndex.walk`."""
    bodies = (attribute.g for node in graph.node for attribute in node.attribute if attribute.HasField("g"))
    return [graph, *(inner for body in bodies for inner in _graphs(body))]


def _rewrite(scope: GraphIndex, patches: Sequence[Patch], values: Names, ir_version: int) -> None:
    replaced = {index for patch in patches for index in patch.region.nodes}
    given = {name for patch in patches for name in patch.region.instance.outputs}
    added: dict[int, list[onnx.NodeProto]] = {}
    for patch in patches:
        if ir_version < FREE_INITIALIZERS:
            literals = [onnx.helper.make_node("Constant", [], [t.name], value=t) for t in patch.initializers]
        else:
            literals = []
            scope.graph.initializer.extend(patch.initializers)
        added.setdefault(patch.region.nodes[-1], []).extend([*literals, *patch.nodes])

    needed = {value.name for value in scope.graph.output}
    staying = (node for index, node in enumerate(scope.nodes) if index not in replaced)
    for node in (*staying, *(node for nodes in added.values() for node in nodes)):
        needed.update(used_names(node))
    needed -= given
    removed = set()
    for index in sorted(replaced, reverse=True):
        node = scope.nodes[index]
        if needed.isdisjoint(node.output):
            removed.add(index)
            continue
        # Something else uses what it computes. If it also gave an output of a plugin, that one is now spare.
        needed.update(used_names(node) - given)
        node.output[:] = [values.fresh(name) if name in given else name for name in node.output]

    gone = {name for index in removed for name in scope.nodes[index].output} - given
    keep(scope.graph.value_info, lambda value: value.name not in gone)
    keep(scope.graph.quantization_annotation, lambda annotation: annotation.tensor_name not in gone)
    nodes = [
        node
        for index, old in enumerate(scope.nodes)
        for node in (*([] if index in removed else [old]), *added.get(index, ()))
    ]
    assign(scope.graph.node, nodes)


def _drop_constants(main: onnx.GraphProto, names: set[str]) -> None:
    """Drop those of `names` that nothing uses any more. One that is an input too stays."""
    graphs = all_graphs(main)
    for graph in graphs:
        names.difference_update(value.name for value in (*graph.input, *graph.output))
        names.difference_update(name for node in graph.node for name in node.input)
    for graph in graphs:
        unused = {tensor.name for tensor in graph.initializer} & names
        keep(graph.initializer, lambda tensor: tensor.name not in names)
        keep(graph.value_info, lambda value, unused=unused: value.name not in unused)


def _cycle(model: onnx.ModelProto, patches: Sequence[Patch]) -> StageError:
    cycle: list[str] = []
    for graph in all_graphs(model.graph):
        sources = {name: sorted(used_names(node)) for node in graph.node for name in node.output}
        try:
            TopologicalSorter(sources).prepare()
        except CycleError as error:
            cycle = error.args[1]
    patch = next(p for p in patches if any(name in cycle for node in p.nodes for name in node.output))
    path = " → ".join(cycle if len(cycle) < 10 else [*cycle[:4], "…", *cycle[-4:]])
    return patch.plugin.error(
        patch.region.instance,
        f"as one node it would need its own output: {path}.\nTake the nodes between into the instance.",
    )
