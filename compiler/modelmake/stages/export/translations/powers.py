"""Powers of integers, by multiplication. ONNX Runtime's `Pow` takes them through float64."""

import onnx_ir as ir
import torch
from onnxscript import opset18 as op

from modelmake.stages.export.translations.loop import repeat
from modelmake.stages.export.translations.table import Corrections
from modelmake.stages.export.translations.values import (
    INT64,
    Operand,
    Value,
    cast,
    constant,
    known_number,
    result_type,
    typed,
)

aten = torch.ops.aten
corrections = Corrections()


@corrections.of(aten.pow.Tensor_Tensor, aten.pow.Tensor_Scalar, aten.pow.Scalar)
def power(base: Operand, exponent: Operand) -> Value | None:
    dtype = result_type(base, exponent)
    if not dtype.is_integer():
        return None
    known_base, known_exponent = known_number(base), known_number(exponent)
    # Casting back drops the high bits, as overflow would have.
    if known_exponent is not None and known_exponent >= 0:
        result = _constant_power(cast(base, INT64), int(known_exponent))
    elif known_base is not None and known_base % 2 == 0:
        result = _power_of_even_number(known_base, cast(exponent, INT64))
    else:
        result = _any_power(cast(base, INT64), cast(exponent, INT64))
    return cast(typed(result, INT64), dtype)


def _constant_power(base: Value, exponent: int) -> Value:
    if exponent == 0:
        return op.Expand(constant(1, INT64), op.Shape(base))
    if exponent == 1:
        return op.Identity(base)
    root = _constant_power(base, exponent // 2)
    return root * root * base if exponent % 2 else root * root


def _power_of_even_number(base: int, exponent: Value) -> Value:
    """Look up a power in a table. The 64th power overflows to 0, which a negative exponent also gives."""
    table = [(base**n + 2**63) % 2**64 - 2**63 for n in range(65)]
    last = constant(64, INT64)
    is_outside = op.Or(exponent < constant(0, INT64), exponent > last)
    return op.Gather(constant(table, INT64), op.Where(is_outside, last, exponent))


def _any_power(base: Value, exponent: Value) -> Value:
    def step(result: Value, square: Value, bits: Value) -> list[Value]:
        is_odd = op.Cast(op.Mod(bits, constant(2, INT64)), to=ir.DataType.BOOL)
        return [op.Where(is_odd, result * square, result), square * square, bits / constant(2, INT64)]

    zero, one = constant(0, INT64), constant(1, INT64)
    ones = op.Expand(one, op.Shape(base + exponent))
    start = [typed(value, INT64) for value in (ones, base * ones, op.Abs(exponent) * ones)]
    result = repeat(constant(63, INT64), step, start)[0]
    # Only 1 and -1 have a reciprocal that is not truncated to 0.
    return op.Where(op.And(exponent < zero, op.Not(op.Equal(op.Abs(base), one))), zero, result)
