"""Replaces the operators of a quantized graph that round with their float32 forms.

Where the graph had integers, it then has the same numbers less their zero point, unrounded and unbounded. The
nodes that scale them stay as they are wired.
"""

from collections.abc import Iterator, Mapping

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper

from modelmake.stages.onnx.nodes import Nodes
from modelmake.stages.onnx.protos import assign, attribute, keep
from modelmake.stages.onnx.scopes import all_graphs, all_nodes, unused_names
from modelmake.stages.quantize.layers import clip_bounds
from modelmake.stages.quantize.unrounded.weights import Files

# For each operator: its float32 form, that form's domain, and the places of the inputs that it keeps.
_FLOAT_FORMS = {
    "QuantizeLinear": ("Div", "", (0, 1)),
    "DequantizeLinear": ("Mul", "", (0, 1)),
    "DynamicQuantizeLinear": ("Identity", "", (0,)),
    "MatMulInteger": ("MatMul", "", (0, 1)),
    "ConvInteger": ("Conv", "", (0, 1)),
    "DynamicQuantizeLSTM": ("LSTM", "", range(8)),
    "QAttention": ("Attention", "com.microsoft", (0, 1, 2, 5, 8)),
}
_NARROW = (TensorProto.FLOAT16, TensorProto.INT8, TensorProto.UINT8, TensorProto.INT32)


def compute_in_float32(source: GraphProto, model: ModelProto, files: Files) -> None:
    """Rewrite the quantized `model`, whose weights have been restored."""
    casts = {node.name for node in all_nodes(source.node) if _is_to_float16(node)}
    types = {value.name: value.type for graph in all_graphs(source) for value in graph.value_info}
    tensors = {tensor.name: tensor for tensor in model.graph.initializer}
    absorbed = dict(_absorbed_bounds(source, model.graph, files))
    names = unused_names(model.graph)
    # Inner graphs come first, since rewriting a graph copies its nodes, and the graphs in them.
    for graph in reversed(all_graphs(model.graph)):
        new = Nodes(model, names)
        for node in graph.node:
            if _is_to_float16(node) and node.name not in casts:
                next(entry for entry in node.attribute if entry.name == "to").i = TensorProto.FLOAT
            elif node.op_type == "QuantizeLinear" and node.input[0] in absorbed:
                bounds = _enforced(node, *absorbed[node.input[0]], tensors, files)
                node.input[0] = new.add("Clip", node.input[0], *(np.array(b, np.float32) for b in bounds))
            elif node.op_type == "DynamicQuantizeLinear":
                one = numpy_helper.from_array(np.ones((), np.float32))
                new.written.append(helper.make_node("Constant", [], node.output[1:2], value=one))
                del node.output[1:]
            if node.op_type in _FLOAT_FORMS:
                _take_float_form(node)
            new.written.append(node)
        assign(graph.node, new.written)
        keep(
            graph.value_info,
            lambda value: (
                value.type.tensor_type.elem_type not in _NARROW or value.type == types.get(value.name)
            ),
        )


def _is_to_float16(node: NodeProto) -> bool:
    return node.op_type == "Cast" and attribute(node, "to") == TensorProto.FLOAT16


def _take_float_form(node: NodeProto) -> None:
    node.op_type, node.domain, places = _FLOAT_FORMS[node.op_type]
    node.input[:] = [node.input[place] for place in places if place < len(node.input)]
    if node.op_type in ("Div", "Mul"):
        del node.attribute[:]


def _absorbed_bounds(
    source: GraphProto, quantized: GraphProto, files: Files
) -> Iterator[tuple[str, tuple[float, float]]]:
    """The values that have lost the Relu or Clip after them, with the bounds that it gave.

    The quantizer removes such a node, since the range of the integers does its work.
    """
    present = {node.name: node for node in quantized.node}
    tensors = {tensor.name: tensor for tensor in source.initializer}
    removed = {
        node.input[0]: node
        for node in source.node
        if node.op_type in ("Relu", "Clip") and node.name not in present
    }
    for node in source.node:
        if node.name in present and (value := node.output[0]) in removed:
            low, high = -np.inf, np.inf
            while activation := removed.get(value):
                own = clip_bounds(activation, tensors, files.source) or (low, high)
                low, high, value = max(low, own[0]), min(high, own[1]), activation.output[0]
            yield present[node.name].output[0], (low, high)


def _enforced(
    quantize: NodeProto, low: float, high: float, tensors: Mapping[str, TensorProto], files: Files
) -> tuple[float, float]:
    """Each bound if the integers of `quantize` keep to it within a step, or else their own."""
    scale, zero_point = (files.stored(tensors[name]) for name in quantize.input[1:])
    integers, step = np.iinfo(zero_point.dtype), float(scale.item())
    lowest, highest = ((end - int(zero_point.item())) * step for end in (integers.min, integers.max))
    return low if lowest >= low - step else lowest, high if highest <= high + step else highest
