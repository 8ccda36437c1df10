"""Rounded division and remainders.

Torch's translations divide integers as float32, and floor a float quotient that has already been rounded:
1 // 0.1 is 9, since 0.1 is a little more than a tenth, but 1 / 0.1 rounds to 10.
"""

import math
import operator

import onnx_ir as ir
import torch
from onnxscript import opset18 as op

from modelmake.stages.export.translations.table import Corrections
from modelmake.stages.export.translations.values import (
    Operand,
    Value,
    cast,
    constant,
    in_floats,
    known_number,
    made_by,
    result_type,
)

aten, prims = torch.ops.aten, torch.ops.prims
corrections = Corrections()


@corrections.of(aten.div.Tensor_mode, aten.div.Scalar_mode)
def divide(x: Operand, y: Operand, rounding_mode: str | None = None) -> Value | None:
    dtype = result_type(x, y)
    if rounding_mode is None or (dtype.is_floating_point() and rounding_mode == "trunc"):
        return None
    if dtype.is_floating_point():
        return None if _floors_exactly(x, y) else in_floats(_floor_quotient, x, y)
    x, y = cast(x, dtype), cast(y, dtype)
    if rounding_mode == "trunc" or not dtype.is_signed():
        return x / y
    return _floor_integers(x, y)


@corrections.of(aten.floor_divide.default)
def floor_divide(x: Operand, y: Operand) -> Value | None:
    if isinstance(x, ir.Value) and x.dtype == result_type(x, y) and x.dtype.is_integer():
        return None
    return divide(x, y, "floor")


@corrections.of(aten.floor_divide.Scalar)
def floor_divide_by_number(x: Value, y: Operand) -> Value:
    quotient = divide(x, y, "floor")
    return op.Floor(x / y) if quotient is None else quotient


@corrections.of(operator.floordiv)
def floor_divide_sizes(x: Operand, y: Operand) -> Value | None:
    """Floor division of sizes, where the quotient may be negative.

    `Div` truncates, which is right for sizes but not for `-(-size // n)`, the usual way to round up.
    """
    is_negated = made_by(x, "Neg") is not None or (known_number(y) or 0) < 0
    return divide(x, y, "floor") if is_negated else None


@corrections.of(
    aten.remainder.Tensor, aten.remainder.Scalar, aten.remainder.Scalar_Tensor, prims.remainder.default
)
def remainder(x: Operand, y: Operand) -> Value | None:
    dtype = result_type(x, y)
    if not dtype.is_floating_point():
        return op.Mod(cast(x, dtype), cast(y, dtype))
    if (divisor := known_number(y)) and math.frexp(divisor)[0] == 0.5 and dtype.bitwidth > 16:
        # With a power of two, nothing in x - floor(x / y) * y is rounded too early.
        return None

    def formula(x: Value, y: Value) -> Value:
        rest = op.Mod(x, y, fmod=1)
        return op.Where(_signs_differ(rest, y), rest + y, rest)

    # Torch rounds a number to the tensor's type first.
    return in_floats(formula, cast(x, dtype), cast(y, dtype))


def _floors_exactly(x: Operand, y: Operand) -> bool:
    """A quotient by a whole number cannot round up to the next integer, while floats hold every integer."""
    divisor = known_number(y)
    is_whole = divisor is not None and float(divisor).is_integer()
    return is_whole and isinstance(x, ir.Value) and x.dtype in (ir.DataType.FLOAT, ir.DataType.DOUBLE)


def _floor_quotient(x: Value, y: Value) -> Value:
    rest = op.Mod(x, y, fmod=1)
    whole = op.Round((x - rest) / y) - op.Cast(_signs_differ(rest, y), to=x.dtype)
    return op.Where(op.Equal(y, constant(0, y.dtype)), x / y, whole)


def _floor_integers(x: Value, y: Value) -> Value:
    quotient = x / y
    return quotient - op.Cast(_signs_differ(x - quotient * y, y), to=x.dtype)


def _signs_differ(rest: Value, divisor: Value) -> Value:
    """Whether the remainder of a truncated division shows that the quotient was rounded up."""
    return rest * op.Sign(divisor) < constant(0, divisor.dtype)
