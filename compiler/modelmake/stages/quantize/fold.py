"""Prepares a model for the quantizer, which silently passes over a weight that is not a plain initializer."""

from typing import Any

import onnx
import onnx_ir as ir

from modelmake.core.store.bundle import Bundle
from modelmake.core.worker.job import Job, Outputs
from modelmake.stage_args.quantize import FoldArgs
from modelmake.stages.onnx.opset import convert_opset, lowest_ir_version
from modelmake.stages.onnx.optimize import fold_and_fuse, open_ir, original_nodes, store_ir
from modelmake.stages.onnx.origins import Origin, Origins, load_origins, result_of
from modelmake.stages.onnx.protos import standard_opset
from modelmake.stages.onnx.scopes import Names, all_nodes, unused_names
from modelmake.stages.onnx.sessions import extract
from modelmake.stages.onnx.slots import Graph
from modelmake.stages.quantize.layers import Layer

# DynamicQuantizeLinear came with 11, and a scale for each channel with 13.
_LOWEST_OPSET = {"int8-dynamic": 11, "int8": 13}


def run(job: Job, args: FoldArgs) -> Outputs:
    path = extract(job, args.model)
    source = Graph.load(job.store, args.graph)
    proto = onnx.load(path, load_external_data=False)
    if args.mode != "fp16":
        _transpose_gemm_weights(proto.graph)
    folded = open_ir(proto, path.parent, keep_defaults=False)
    fold_and_fuse(folded, every_transpose=args.mode != "fp16")
    layers = _name_nodes(folded, source.model.graph, load_origins(job.store, args.graph, source.model.graph))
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


def _transpose_gemm_weights(graph: onnx.GraphProto) -> None:
    """The quantizer would transpose them in place, once for each use, and so spoil a shared one."""
    weights = {tensor.name for tensor in graph.initializer}
    names = unused_names(graph)
    transposed: dict[str, str] = {}
    for node in all_nodes(graph.node):
        flag = next((attribute for attribute in node.attribute if attribute.name == "transB"), None)
        if node.op_type == "Gemm" and flag and flag.i and (weight := node.input[1]) in weights:
            if weight not in transposed:
                transposed[weight] = names.fresh(f"{weight}.T")
            node.input[1], flag.i = transposed[weight], 0
    for weight, name in transposed.items():
        graph.node.insert(0, onnx.helper.make_node("Transpose", [weight], [name], perm=[1, 0]))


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
