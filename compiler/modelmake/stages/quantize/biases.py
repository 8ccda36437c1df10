"""Keeps in float32 the biases that static quantization would clip or misread.

A bias is stored in 32 bits, in steps of its input's step times its weight's. For a channel whose weights are
nearly zero those are too fine. The quantizer widens them for a convolution, but not for a Gemm. It also takes
every bias for a vector, and a Gemm's may be a row, a matrix or one number.
"""

from collections.abc import Collection, Mapping
from pathlib import Path

import numpy as np
import onnx
from onnx import helper

from modelmake.runtime.tensors import Array
from modelmake.stages.onnx.protos import assign, read_tensor
from modelmake.stages.onnx.scopes import unused_names

_STEPS = 255
# Half of what 32 bits hold, which leaves room for the sums that a kernel adds to the bias.
_MOST_STEPS = 1 << 30


def detach_biases(path: Path, chosen: Collection[str], ranges: Mapping[str, Array]) -> dict[str, Array]:
    """Move such a bias of a `chosen` Gemm into an Add after it, and return the range of each new value."""
    model = onnx.load(path, load_external_data=False)
    graph, names = model.graph, unused_names(model.graph)
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    bounds: dict[str, Array] = {}
    nodes: list[onnx.NodeProto] = []
    for node in graph.node:
        nodes.append(node)
        is_chosen = node.op_type == "Gemm" and node.name in chosen and node.input[0] in ranges
        if not is_chosen or len(node.input) < 3 or node.input[2] not in tensors:
            continue
        weight, bias = (read_tensor(tensors[name], path.parent) for name in node.input[1:])
        spans = np.maximum(weight.max(0), 0).astype(np.float64) - np.minimum(weight.min(0), 0)
        steps = spans * np.ptp(ranges[node.input[0]]) / _STEPS**2
        if bias.shape != steps.shape or ((np.abs(bias) > _MOST_STEPS * steps) & (steps > 0)).any():
            result = node.output[0]
            node.output[0] = product = names.fresh(f"{result}/product")
            nodes.append(helper.make_node("Add", [product, node.input.pop()], [result], names.fresh(product)))
            bounds[product] = ranges[result]
    if bounds:
        assign(graph.node, nodes)
        path.write_bytes(model.SerializeToString())
    return bounds
