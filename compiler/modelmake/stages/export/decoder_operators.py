"""Writes RMS normalization and rotary positions as the operators that opset 23 has for them.

A decoder's step is so short that the many small nodes of their formulas take a good part of its time.
"""

from typing import Any

import onnx_ir as ir
from onnx_ir.passes import common as passes
from onnxscript import rewriter

FIRST_OPSET = 23


def fuse(model: ir.Model) -> None:
    rules = [
        *rewriter.RewriteRule(_norm_formula, _norm, _is_plain_norm).commute(),
        rewriter.RewriteRule(_rotary_formula, _rotary, _is_plain_rotation),
    ]
    rewriter.RewritePass(rules)(model)
    passes.CommonSubexpressionEliminationPass()(model)


def _norm_formula(op: Any, x: Any, scale: Any, epsilon: Any) -> Any:
    mean = op.ReduceMean(op.Pow(x, 2.0), [-1], keepdims=1)
    return op.Mul(op.Mul(x, op.Reciprocal(op.Sqrt(op.Add(mean, epsilon)))), scale)


def _is_plain_norm(context: Any, x: ir.Value, scale: ir.Value, epsilon: ir.Value) -> bool:
    """Whether it is in float32, with a constant epsilon and one scale for each entry of the last axis."""
    has_scales = len(_sizes(scale)) == 1 and _sizes(scale) == _sizes(x)[-1:]
    return has_scales and isinstance(_constant(epsilon), float) and x.dtype == ir.DataType.FLOAT


def _norm(op: Any, x: ir.Value, scale: ir.Value, epsilon: ir.Value) -> Any:
    return op.RMSNormalization(x, scale, axis=-1, epsilon=_constant(epsilon))


def _rotary_formula(op: Any, x: Any, cos: Any, sin: Any, half: Any, end: Any) -> Any:
    first, second = op.Slice(x, [0], half, [3], [1]), op.Slice(x, half, end, [3], [1])
    turned = op.Concat(op.Neg(second), first, axis=-1)
    return op.Add(op.Mul(x, cos), op.Mul(turned, sin))


def _is_plain_rotation(
    context: Any, x: ir.Value, cos: ir.Value, sin: ir.Value, half: ir.Value, end: ir.Value
) -> bool:
    """Whether all heads of `x` turn alike, and the two halves of each by the same angles."""
    if x.dtype != ir.DataType.FLOAT or len(_sizes(x)) != 4 or not _constant(end):
        return False
    rows, _heads, length, size = _sizes(x)
    is_halved = isinstance(size, int) and _constant(half) == [size / 2] and _constant(end)[0] >= size
    return is_halved and all(_sizes(t) == [rows, 1, length, size] and _repeats(t) for t in (cos, sin))


def _rotary(op: Any, x: ir.Value, cos: ir.Value, sin: ir.Value, half: ir.Value, end: ir.Value) -> Any:
    zero, one, last = (op.Constant(value_ints=[number]) for number in (0, 1, -1))
    return op.RotaryEmbedding(
        x, *(op.Slice(op.Squeeze(table, one), zero, half, last) for table in (cos, sin))
    )


def _repeats(value: ir.Value | None) -> bool:
    """Whether the second half of a value's last axis is sure to equal the first."""
    if value is None or (node := value.producer()) is None:
        return False
    first, second = [*node.inputs, None][:2]
    if node.op_type == "Concat":
        return len(node.inputs) == 2 and first is second and node.attributes.get_int("axis") == -1
    is_scaling = node.op_type == "Mul" and isinstance(_constant(second), float)
    is_for_heads = node.op_type == "Unsqueeze" and _constant(second) == [1]
    return (is_scaling or is_for_heads or node.op_type in ("Cos", "Sin")) and _repeats(first)


def _sizes(value: ir.Value) -> list[Any]:
    return list(value.shape or ())


def _constant(value: ir.Value | None) -> Any:
    return None if value is None or value.const_value is None else value.const_value.numpy().tolist()
