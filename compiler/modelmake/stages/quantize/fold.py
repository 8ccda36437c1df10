"""Prepares a model for the quantizer, which silently passes over a weight that is not a plain initializer."""

from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from modelmake.core.store.bundle import Bundle
from modelmake.core.worker.job import Job, Outputs
from modelmake.stage_args.quantize import FoldArgs
from modelmake.stages.onnx.opset import convert_opset, lowest_ir_version
from modelmake.stages.onnx.optimize import fold_and_fuse, open_ir, original_nodes, store_ir
from modelmake.stages.onnx.origins import Origin, Origins, load_origins, result_of
from modelmake.stages.onnx.protos import standard_opset
from modelmake.stages.onnx.scopes import Names, all_nodes
from modelmake.stages.onnx.sessions import extract
from modelmake.stages.onnx.slots import Graph
from modelmake.stages.quantize.layers import INTEGERS, SCALE, ZERO_POINT, Layer

# DynamicQuantizeLinear came with 11, and a scale for each channel with 13.
_LOWEST_OPSET = {"int8-dynamic": 11, "int8": 13}


def run(job: Job, args: FoldArgs) -> Outputs:
    path = extract(job, args.model)
    source = Graph.load(job.store, args.graph)
    proto = onnx.load(path, load_external_data=False)
    folded = open_ir(proto, path.parent, keep_defaults=False)
    fold_and_fuse(folded, every_transpose=args.mode != "fp16")
    if args.mode != "fp16":
        _fold_gemm_attributes(folded)
    layers = _name_nodes(folded, source.model.graph, load_origins(job.store, args.graph, source.model.graph))
    if args.mode != "fp16":
        _free_derived_names(folded)
    outputs = store_ir(job, folded, source.dimensions)
    lowest = _LOWEST_OPSET.get(args.mode, 0)
    if (standard_opset(proto) or lowest) < lowest:
        raised = convert_opset(Graph.load(job.store, outputs["graph"]).model, lowest)
        raised.ir_version = max(raised.ir_version, lowest_ir_version(raised))
        names = Names()
        for node in all_nodes(raised.graph.node):
            node.name = names.fresh(node.name or node.op_type)
        outputs["graph"] = Graph(raised, source.dimensions).save(job.store)
    return outputs | {"layers": Bundle(data=layers)}


def _fold_gemm_attributes(model: ir.Model) -> None:
    """Move each Gemm's `transB`, `alpha` and `beta` into its constant operands.

    The quantizer would transpose a weight in place, once for each use, and so spoil a shared one. It drops
    `beta`, and the integer kernel applies `alpha` to the bias too.
    """
    names = Names(name for graph in model.graphs() for name in ir.convenience.create_value_mapping(graph))
    made: dict[tuple[ir.Value, bool, float], ir.Value] = {}

    def replace_operand(node: ir.Node, index: int, factor: str, flag: str = "") -> None:
        old = node.inputs[index] if index < len(node.inputs) else None
        if old is None or old.const_value is None or old.dtype != ir.DataType.FLOAT or not old.graph:
            return
        key = old, bool(node.attributes.get_int(flag)), node.attributes.get_float(factor, 1.0)
        _, is_transposed, multiplier = key
        if not is_transposed and multiplier == 1:
            return
        if key not in made:
            array = old.const_value.numpy()
            tensor = ir.tensor(np.multiply(array.T if is_transposed else array, multiplier, order="C"))
            name = names.fresh(f"{old.name}.{'T' if is_transposed else factor}")
            made[key] = ir.val(name, tensor.dtype, tensor.shape.numpy(), const_value=tensor)
            old.graph.register_initializer(made[key])
        node.replace_input_with(index, made[key])
        for attribute in (factor, flag):
            node.attributes.pop(attribute, None)
        if not old.uses() and not old.is_graph_output():
            del old.graph.initializers[str(old.name)]

    for node in model.graph.all_nodes():
        if node.op_type == "Gemm":
            replace_operand(node, 1, "alpha", "transB")
            replace_operand(node, 2, "beta")


def _free_derived_names(model: ir.Model) -> None:
    """The quantizer calls the scale of "x" "x_scale", also if the model has a value of that name."""
    values = {k: v for graph in model.graphs() for k, v in ir.convenience.create_value_mapping(graph).items()}
    names = Names([*values, *(str(node.name) for node in model.graph.all_nodes())])
    edges = {*model.graph.inputs, *model.graph.outputs}
    for name, value in values.items():
        for taken in filter(None, (values.get(name + end) for end in (INTEGERS, SCALE, ZERO_POINT))):
            if inner := next((one for one in (taken, value) if one not in edges), None):
                inner.name = names.fresh(f"{inner.name}/renamed")
            elif value.is_graph_input():
                copy = ir.val(names.fresh(f"{name}/renamed"), type=value.type, shape=value.shape)
                for reader, place in value.uses():
                    reader.replace_input_with(place, copy)
                model.graph.insert_before(
                    model.graph[0], ir.node("Identity", [value], outputs=[copy], name=copy.name)
                )


def _name_nodes(model: ir.Model, source: onnx.GraphProto, origins: Origins) -> dict[str, Any]:
    """Give each node a name of its own, its name in `source` if it had one. Return the `Layers`."""
    producers = {name: node for node in all_nodes(source.node) for name in node.output}
    weights = {tensor.name for tensor in source.initializer if tensor.dims}

    def upstream(name: str) -> str:
        while name in producers and producers[name].op_type in ("Transpose", "Cast", "Identity"):
            name = producers[name].input[0]
        return name

    originals = original_nodes(model, source)
    names, layers = Names(), {}
    for node in model.graph.all_nodes():
        original = originals.get(node)
        node.name = names.fresh((original and original.name) or node.name or node.op_type)
        if original:
            found = tuple(name for name in map(upstream, original.input) if name in weights)
            layer = Layer(found, origins[result_of(original)])
            if layer != Layer((), Origin(node.name)):
                layers[node.name] = layer.encode()
    return layers
