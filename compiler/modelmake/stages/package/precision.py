"""Tells the precision of a model from its graph, in the words of transformers.js's `dtype`."""

import re

import onnx
from onnx import TensorProto

from modelmake.stages.onnx.protos import attribute
from modelmake.stages.onnx.scopes import all_graphs, model_nodes

SUFFIXES = {
    "fp32": "",
    "fp16": "_fp16",
    "bf16": "_bf16",
    "q8": "_quantized",
    "q4": "_q4",
    "q4f16": "_q4f16",
}
"""What follows a graph's name in the file of each precision."""

_IN_BLOCKS = ("MatMulNBits", "GatherBlockQuantized")
_QUANTIZED = re.compile(r"[qQ]uantize|Integer|^Q[A-Z]|NBits")


def precision_of(model: onnx.ModelProto) -> str:
    """The narrowest type that the model computes with. Layers that were left wider do not count."""
    nodes = list(model_nodes(model))
    types = {tensor.data_type for graph in all_graphs(model.graph) for tensor in graph.initializer}
    types |= {attribute(node, "to") for node in nodes if node.op_type == "Cast"}
    types |= {value.type.tensor_type.elem_type for value in model.graph.input}
    has_nibbles = any(node.op_type in _IN_BLOCKS and attribute(node, "bits", 4) == 4 for node in nodes)
    if has_nibbles or types & {TensorProto.INT4, TensorProto.UINT4}:
        return "q4f16" if TensorProto.FLOAT16 in types else "q4"
    if any(_QUANTIZED.search(node.op_type) for node in nodes):
        return "q8"
    if TensorProto.FLOAT16 in types:
        return "fp16"
    return "bf16" if TensorProto.BFLOAT16 in types else "fp32"
