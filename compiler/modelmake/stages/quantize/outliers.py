"""Shrinks the few channels that would take up the whole range of a statically quantized activation.

A transformer has channels that are tens of times larger than the rest, on every input. Each is divided by
a constant before a MatMul, and its row of the weight is multiplied by the same, so the product is unchanged.
"""

from collections import Counter
from collections.abc import Collection, Mapping
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from modelmake.runtime.tensors import Array
from modelmake.stages.onnx.protos import assign, read_tensor, store_beside
from modelmake.stages.onnx.scopes import unused_names, used_names

SHRUNK = "/shrunk"
"""The end of the name of a value whose channels are scaled down, and of the node that does it."""
_OUTLIER = 4
# The weights lose the precision that the activations gain, so only a part of the excess is moved.
_MOVED = 1 / 3
_DATA = "scaled.data"


def shrink_outliers(path: Path, chosen: Collection[str], channels: Mapping[str, Array]) -> dict[str, Array]:
    """Rewrite the MatMul nodes named in `chosen`, and return the lowest and highest of each new value.

    `channels` has, for each value, a row of its channels' lowest numbers and a row of their highest.
    """
    model = onnx.load(path, load_external_data=False)
    graph, names = model.graph, unused_names(model.graph)
    readers = Counter(name for node in graph.node for name in used_names(node))
    readers.update(value.name for value in graph.output)
    matrices = {t.name: t for t in graph.initializer if len(t.dims) == 2 and readers[t.name] == 1}
    shrunk: dict[str, str] = {}
    bounds: dict[str, Array] = {}
    nodes: list[onnx.NodeProto] = []
    for node in graph.node:
        if node.op_type == "MatMul" and node.name in chosen and node.input[1] in matrices:
            value = node.input[0]
            if value in channels and (divisors := _divisors(channels[value])) is not None:
                if value not in shrunk:
                    shrunk[value], factors = names.fresh(value + SHRUNK), names.fresh(f"{value}/factors")
                    graph.initializer.append(numpy_helper.from_array(1 / divisors, factors))
                    nodes.append(helper.make_node("Mul", [value, factors], [shrunk[value]], shrunk[value]))
                    lows, highs = channels[value] / divisors
                    bounds[shrunk[value]] = np.array([lows.min(), highs.max()])
                node.input[0] = shrunk[value]
                weight = matrices[node.input[1]]
                store_beside(
                    weight, read_tensor(weight, path.parent) * divisors[:, None], path.with_name(_DATA)
                )
        nodes.append(node)
    assign(graph.node, nodes)
    path.write_bytes(model.SerializeToString())
    return bounds


def _divisors(bounds: Array) -> Array | None:
    peaks = np.abs(bounds).max(axis=0)
    usual = np.median(peaks)
    if not usual or peaks.max() < _OUTLIER * usual:
        return None
    # No channel is enlarged: one that calibration saw only quiet may be loud on other inputs.
    return np.asarray(np.maximum(peaks / usual, 1) ** _MOVED, np.float32)
