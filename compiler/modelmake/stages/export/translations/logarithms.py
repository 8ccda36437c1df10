"""Logarithms of exponentials, which torch's translations compute as written, and so overflow or cancel."""

import math

import torch
from onnxscript import opset18 as op

from modelmake.stages.export.translations.scan import scan
from modelmake.stages.export.translations.table import Corrections
from modelmake.stages.export.translations.values import (
    DOUBLE,
    Value,
    constant,
    in_floats,
    typed,
)

aten = torch.ops.aten
corrections = Corrections()


@corrections.of(aten.log1p.default)
def log1p(x: Value) -> Value:
    return in_floats(_log1p, x)


@corrections.of(aten.expm1.default, aten.special_expm1.default)
def expm1(x: Value) -> Value:
    # The same as exp(x) - 1, without the subtraction.
    return in_floats(lambda x: op.Tanh(x * constant(0.5, x.dtype)) * (op.Exp(x) + constant(1, x.dtype)), x)


@corrections.of(aten.log_sigmoid.default)
def log_sigmoid(x: Value) -> Value:
    return in_floats(lambda x: -(op.Relu(-x) + _log1p_exp(typed(-op.Abs(x), x.dtype))), x)


@corrections.of(aten.logaddexp.default)
def logaddexp(x: Value, y: Value) -> Value:
    return in_floats(_logaddexp, x, y)


@corrections.of(aten.logaddexp2.default)
def logaddexp2(x: Value, y: Value) -> Value:
    def formula(x: Value, y: Value) -> Value:
        ln2 = constant(math.log(2), x.dtype)
        return op.Max(x, y) + _log1p_exp(typed(-_distance(x, y) * ln2, x.dtype)) / ln2

    return in_floats(formula, x, y)


@corrections.of(aten.logcumsumexp.default)
def logcumsumexp(x: Value, dim: int) -> Value:
    """A scan with `logaddexp`. With one offset for a row, the values before a large one would vanish."""
    return in_floats(lambda x: scan(x, dim, _logaddexp), x)


def _log1p(x: Value) -> Value:
    one = constant(1, x.dtype)
    rounded = x + one
    # The quotient makes up for what the sum lost. It is 0/0 or inf/inf where x is itself the answer.
    is_x = op.Or(op.Equal(rounded, one), op.Equal(x, constant(math.inf, x.dtype)))
    return op.Where(is_x, x, op.Log(rounded) * (x / (rounded - one)))


def _log1p_exp(x: Value) -> Value:
    """log(1 + exp(x)) for x ≤ 0, where `Softplus` cannot overflow. ONNX Runtime has none for float64."""
    return _log1p(typed(op.Exp(x), DOUBLE)) if x.dtype == DOUBLE else op.Softplus(x)


def _logaddexp(x: Value, y: Value) -> Value:
    # Not `Max`: ONNX Runtime's float16 converter breaks a `Loop` that holds one.
    return op.Where(x > y, x, y) + _log1p_exp(typed(-_distance(x, y), x.dtype))


def _distance(x: Value, y: Value) -> Value:
    """|x - y|, which is 0 for equal infinities too."""
    return op.Where(op.Equal(x, y), constant(0, x.dtype), op.Abs(x - y))
