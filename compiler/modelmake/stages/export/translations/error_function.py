"""The tail of the error function, of which 1 - erf(x) keeps nothing. `log_ndtr` decomposes into these."""

import math

import torch
from onnxscript import opset18 as op

from modelmake.stages.export.translations.table import Corrections
from modelmake.stages.export.translations.values import DOUBLE, Value, constant, in_floats

aten = torch.ops.aten
corrections = Corrections()


@corrections.of(aten.erfc.default, aten.special_erfc.default)
def erfc(x: Value) -> Value:
    return in_floats(lambda x: op.Where(_is_tail(x), op.Exp(-(x * x)) * _scaled_tail(x), _body(x)), x)


@corrections.of(aten.special_erfcx.default)
def erfcx(x: Value) -> Value:
    return in_floats(lambda x: op.Where(_is_tail(x), _scaled_tail(x), op.Exp(x * x) * _body(x)), x)


def _is_tail(x: Value) -> Value:
    return x > constant(3 if x.dtype == DOUBLE else 1.5, x.dtype)


def _body(x: Value) -> Value:
    return constant(1, x.dtype) - op.Erf(x)


def _scaled_tail(x: Value) -> Value:
    """exp(x²) erfc(x) as Laplace's continued fraction, with the terms that the start of the tail needs."""
    denominator = x
    for term in range(24 if x.dtype == DOUBLE else 18, 0, -1):
        denominator = x + constant(term / 2, x.dtype) / denominator
    return constant(1 / math.sqrt(math.pi), x.dtype) / denominator
