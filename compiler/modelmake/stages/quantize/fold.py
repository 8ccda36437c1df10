"""Prepares a slot graph for the quantizers, which take only a weight that is a plain initializer."""

from typing import Any

import onnx

from modelmake.core.store.bundle import Bundle
from modelmake.core.worker.job import Job, Outputs
from modelmake.stage_args.quantize import FoldArgs
from modelmake.stages.onnx.opset import convert_opset, lowest_ir_version
from modelmake.stages.onnx.origins import Origin, Origins, load_origins, result_of
from modelmake.stages.onnx.protos import standard_opset
from modelmake.stages.onnx.scopes import (
    Names,
    all_graphs,
    all_nodes,
    defined_names,
    producers_of,
    rename_values,
    unused_names,
)
from modelmake.stages.onnx.slots import Graph
from modelmake.stages.optimize.fold import fold_and_fuse, original_nodes
from modelmake.stages.quantize.layers import INTEGERS, SCALE, ZERO_POINT, Layer
from modelmake.stages.quantize.linear import LinearLayers
from modelmake.stages.quantize.untransposed import untransposed
from modelmake.stages.recipes.editor import WeightEditor
from modelmake.stages.recipes.writer import Recipes


def run(job: Job, args: FoldArgs) -> Outputs:
    source = Graph.load(job.store, args.graph)
    recipes, opset = Recipes.for_model(source.model, args.table), args.opset_for_integers
    model = fold_and_fuse(source.model, recipes, keep_defaults=False, every_transpose=opset is not None)
    origins = load_origins(job.store, args.graph, source.model.graph)
    layers = _name_nodes(model.graph, source.model.graph, origins)
    if opset is not None:
        linear = LinearLayers(editor := WeightEditor(model, recipes))
        linear.fold_gemm_attributes()
        linear.put_weights_last(model.graph)
        editor.finish()
        _free_derived_names(model.graph)
        if (standard_opset(model) or opset) < opset:
            model = convert_opset(model, opset)
            model.ir_version = max(model.ir_version, lowest_ir_version(model))
        _name_new_nodes(model.graph)
    outputs = {"layers": Bundle(data=layers)}
    for prefix, form in (("", model), ("untransposed_", untransposed(model, recipes))):
        outputs[f"{prefix}graph"] = Graph(form, source.dimensions).save(job.store)
        outputs[f"{prefix}recipes"] = recipes.save(job.store, form)
    return outputs


def _free_derived_names(graph: onnx.GraphProto) -> None:
    """Rename the values whose names the quantizer will need, such as "x_scale" for the scale of "x"."""
    values = dict.fromkeys(name for part in all_graphs(graph) for name in defined_names(part))
    inputs, names = [value.name for value in graph.input], unused_names(graph)
    edges = {*inputs, *(value.name for value in graph.output)}
    renamed: dict[str, str] = {}
    for name in values:
        for taken in (name + end for end in (INTEGERS, SCALE, ZERO_POINT) if name + end in values):
            if inner := next((one for one in (taken, name) if one not in edges), None):
                renamed[inner] = names.fresh(f"{inner}/renamed")
            elif name in inputs:
                copy = names.fresh(f"{name}/renamed")
                for node in all_nodes(graph.node):
                    node.input[:] = [copy if operand == name else operand for operand in node.input]
                graph.node.insert(0, onnx.helper.make_node("Identity", [name], [copy]))
    if renamed:
        rename_values(graph, renamed, lambda name: renamed.get(name, name))


def _name_nodes(folded: onnx.GraphProto, source: onnx.GraphProto, origins: Origins) -> dict[str, Any]:
    """Give each node a name of its own, its name in `source` if it had one. Return the `Layers`."""
    producers = producers_of(all_nodes(source.node))
    weights = {tensor.name for tensor in source.initializer if tensor.dims}

    def upstream(name: str) -> str:
        while name in producers and producers[name].op_type in ("Transpose", "Cast", "Identity"):
            name = producers[name].input[0]
        return name

    names, layers = Names(), {}
    for node, original in original_nodes(folded, source):
        node.name = names.fresh((original and original.name) or node.name or node.op_type)
        if original:
            found = tuple(name for name in map(upstream, original.input) if name in weights)
            layer = Layer(found, origins[result_of(original)])
            if layer != Layer((), Origin(node.name)):
                layers[node.name] = layer.encode()
    return layers


def _name_new_nodes(graph: onnx.GraphProto) -> None:
    names, seen = Names(node.name for node in all_nodes(graph.node)), {""}
    for node in all_nodes(graph.node):
        if node.name in seen:
            node.name = names.fresh(node.name or node.op_type)
        seen.add(node.name)
