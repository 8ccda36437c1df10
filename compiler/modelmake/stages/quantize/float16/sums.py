"""Bounds the sums inside an operator, which no value of the graph shows.

LayerNormalization and RMSNormalization need no bound: their `stash_type` has them compute in float32.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence

from onnx import NodeProto, TensorProto

from modelmake.stages.onnx.protos import attribute
from modelmake.stages.quantize.float16.flow import Flow
from modelmake.stages.quantize.float16.limits import HIGH, LOW, SMALLEST
from modelmake.stages.quantize.float16.magnitudes import Magnitude

# A running sum rounds at each step. That of 128 equal terms can err by 2%, and at 2048 it stops growing.
_MOST_TERMS = 128
_MOST_CLASSES = 2048
_USUAL_HEAD = 64
# The power to which each operator raises its terms.
_POWERS = {
    **dict.fromkeys(("Softmax", "LogSoftmax", "ReduceLogSumExp"), 0),
    **dict.fromkeys(("ReduceSum", "ReduceMean", "ReduceL1", "ReduceLogSum", "Mean"), 1),
    **dict.fromkeys(("AveragePool", "GlobalAveragePool"), 1),
    **dict.fromkeys(("ReduceL2", "ReduceSumSquare", "LpNormalization", "LpPool", "GlobalLpPool", "LRN"), 2),
    **dict.fromkeys(("InstanceNormalization", "GroupNormalization", "MeanVarianceNormalization"), 2),
}


def sum_misfits(flow: Flow, node: NodeProto, seen: Mapping[str, Magnitude]) -> bool:
    """Whether a sum or a product inside the node may leave float16's range."""
    if node.op_type == "Gemm" and (result := seen.get(node.output[0])):
        return bool(result.largest > HIGH * abs(attribute(node, "alpha", 1)))
    if node.op_type == "BatchNormalization":
        return _batch_norm_misfits(flow, node, seen)
    if node.op_type == "Attention" and not node.domain:
        query, key = (seen.get(name, Magnitude()).largest for name in node.input[:2])
        return query * key * math.sqrt(_USUAL_HEAD) > HIGH
    if attribute(node, "stash_type", TensorProto.FLOAT) != TensorProto.FLOAT:
        return True
    if node.op_type not in _POWERS:
        return False
    power, terms = _POWERS[node.op_type], _terms(flow, node)
    if power == 2:
        power = attribute(node, "p", 2)
    if terms is None:
        # The sum's length follows the input's size. Attention has too few keys for its sum to overflow.
        return power > 0
    if terms > (_MOST_TERMS if power else _MOST_CLASSES) or attribute(node, "epsilon", 1) < SMALLEST:
        return True
    operands = [seen[name] for name in node.input if name in seen]
    return any(
        operand.largest**power * terms > HIGH or operand.lowest_peak**power < LOW for operand in operands
    )


def _batch_norm_misfits(flow: Flow, node: NodeProto, seen: Mapping[str, Magnitude]) -> bool:
    _, scale, _, _, variance = node.input
    if attribute(node, "training_mode", 0) or not {scale, variance} <= flow.constants.keys():
        return True
    if flow.array(variance).min() + attribute(node, "epsilon", 1e-5) < SMALLEST:
        return True
    # The scale may be applied before the division.
    return bool(seen.get(node.input[0], Magnitude()).largest * abs(flow.array(scale)).max() > HIGH)


def _terms(flow: Flow, node: NodeProto) -> int | None:
    """How many numbers go into one sum, if that is fixed."""
    operator = node.op_type
    if operator == "Mean":
        return len(node.input)
    if operator in ("AveragePool", "LpPool", "LRN"):
        return int(math.prod(attribute(node, "kernel_shape") or [attribute(node, "size")]))
    shape, result = flow.shapes.get(node.input[0]), flow.shapes.get(node.output[0])
    if shape is None or result is None:
        return None
    if operator in ("Softmax", "LogSoftmax", "LpNormalization"):
        return _product([shape[attribute(node, "axis", -1)]])
    if operator == "InstanceNormalization":
        return _product(shape[2:])
    if operator == "GroupNormalization":
        return _product(shape[1:])
    if operator == "MeanVarianceNormalization":
        return _product([shape[axis] for axis in attribute(node, "axes", (0, 2, 3))])
    return _product(list((Counter(shape) - Counter(result)).elements()))


def _product(sizes: Sequence[int | str | None]) -> int | None:
    numbers = [size for size in sizes if isinstance(size, int)]
    return math.prod(numbers) if len(numbers) == len(sizes) else None
