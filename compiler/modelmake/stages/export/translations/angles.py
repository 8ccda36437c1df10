"""Polar coordinates, and the sign of zero, on which an angle's side of the axis depends."""

import math

import torch
from onnxscript import opset18 as op

from modelmake.stages.export.translations.table import Corrections
from modelmake.stages.export.translations.values import INT64, Operand, Value, constant, in_floats, typed

aten, prims = torch.ops.aten, torch.ops.prims
corrections = Corrections()


@corrections.of(aten.atan2.default)
def atan2(y: Value, x: Value) -> Value:
    def formula(y: Value, x: Value) -> Value:
        height, width = op.Abs(y), op.Abs(x)
        # Equal sides would give 0/0 or inf/inf. Their slope is 0 at the origin, and otherwise 1.
        slope = op.Where(op.Equal(height, width), op.Sign(height), height / width)
        acute = op.Atan(slope)
        return op.Where(_is_negative(x), constant(math.pi, x.dtype) - acute, acute) * _sign(y)

    return in_floats(formula, y, x)


@corrections.of(aten.angle.default)
def angle(x: Value) -> Value:
    def formula(x: Value) -> Value:
        zero = constant(0, x.dtype)
        # The angle of -0 is 0 in older releases of torch, and π in torch 2.16.
        is_behind = _is_negative(x) if torch.tensor(-0.0).angle() else x < zero
        return op.Where(is_behind, constant(math.pi, x.dtype), op.Where(op.IsNaN(x), x, zero))

    return in_floats(formula, x)


def complex_angle(pairs: Value) -> Value:
    """The angle of a complex number, which the exporter holds as a last axis of two."""
    real, imaginary = (typed(op.Gather(pairs, constant(n, INT64), axis=-1), pairs.dtype) for n in (0, 1))
    return atan2(imaginary, real)


@corrections.of(prims.hypot.default)
def hypot(x: Value, y: Value) -> Value:
    def formula(x: Value, y: Value) -> Value:
        sides = op.Abs(x), op.Abs(y)
        long, short = op.Max(*sides), op.Min(*sides)
        one = constant(1, x.dtype)
        ratio = op.Where(op.Equal(long, short), one, short / long)
        return long * op.Sqrt(one + ratio * ratio)

    return in_floats(formula, x, y)


@corrections.of(aten.signbit.default)
def signbit(x: Value) -> Value | None:
    return _is_negative(x) if x.dtype.is_floating_point() else None


@corrections.of(aten.copysign.Tensor, aten.copysign.Scalar)
def copysign(x: Value, y: Operand) -> Value:
    return in_floats(lambda x, y: op.Abs(x) * _sign(y), x, y)


def _is_negative(x: Value) -> Value:
    """True for -0 too, whose reciprocal is -inf."""
    return x + op.Reciprocal(x) < constant(0, x.dtype)


def _sign(x: Value) -> Value:
    """1 or -1, as a factor: ONNX Runtime's `Where` turns a chosen -0 into 0."""
    return op.Where(_is_negative(x), constant(-1, x.dtype), constant(1, x.dtype))
