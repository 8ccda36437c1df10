"""Fuses BatchNormalization into the Conv, ConvTranspose or Gemm before it."""

import numpy as np
from onnx import GraphProto, NodeProto

from modelmake.stages.onnx.protos import assign, attribute
from modelmake.stages.onnx.scopes import subgraphs
from modelmake.stages.recipes.editor import WeightEditor
from modelmake.stages.recipes.stored import Result


def fuse_batch_norms(editor: WeightEditor, graph: GraphProto) -> None:
    """Fuse those of `graph` and of its subgraphs."""
    layers: dict[str, NodeProto] = {}
    nodes = []
    for node in graph.node:
        for body in subgraphs(node):
            fuse_batch_norms(editor, body)
        layer = layers.get(node.input[0]) if node.op_type == "BatchNormalization" else None
        if layer and not node.domain and _can_fuse(editor, layer, node):
            _fuse(editor, layer, node)
            layers[layer.output[0]] = layer
            continue
        if node.op_type in ("Conv", "ConvTranspose", "Gemm") and not node.domain:
            layers[node.output[0]] = node
        nodes.append(node)
    assign(graph.node, nodes)


def _can_fuse(editor: WeightEditor, layer: NodeProto, norm: NodeProto) -> bool:
    """A weight that other layers share is left alone, since it would be stored twice."""
    return (
        editor.uses[layer.output[0]] == 1
        and editor.uses[layer.input[1]] == 1
        and all(name in editor.constants for name in (*layer.input[1:], *norm.input[1:]) if name)
        and all(len(editor.constants[name].dims) == 1 for name in norm.input[1:])
        and not attribute(norm, "training_mode")
        and not any(norm.output[1:])
        and attribute(layer, "beta", 1.0) == 1
    )


def _fuse(editor: WeightEditor, layer: NodeProto, norm: NodeProto) -> None:
    weight, bias = editor.constants[layer.input[1]], "".join(layer.input[2:])
    gain, _, _, variance = norm.input[1:]
    epsilon = attribute(norm, "epsilon", 1e-5)
    is_transposed = layer.op_type == "ConvTranspose" or (
        layer.op_type == "Gemm" and not attribute(layer, "transB")
    )
    editor.overwrite(
        "normalized_weight",
        [weight.name, gain, variance],
        Result.like(weight),
        epsilon=epsilon,
        axis=int(is_transposed),
        groups=attribute(layer, "group", 1) if is_transposed else 1,
    )
    dims = np.broadcast_shapes(*(tuple(editor.constants[name].dims) for name in (bias, gain) if name))
    result = Result(bias or f"{weight.name}_bias", weight.data_type, dims)
    if bias and editor.uses[bias] <= 1:
        editor.overwrite("normalized_bias", [bias, *norm.input[1:]], result, epsilon=epsilon)
    else:
        layer.input[2:] = editor.derive("normalized_bias", [bias, *norm.input[1:]], [result], epsilon=epsilon)
    layer.output[0] = norm.output[0]
