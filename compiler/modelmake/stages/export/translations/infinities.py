"""Tests for infinity in float64. Torch's translations cast to float32 first, where 1e39 is infinite."""

import torch
from onnxscript import opset18 as op

from modelmake.stages.export.translations.table import Corrections
from modelmake.stages.export.translations.values import DOUBLE, Value

aten = torch.ops.aten
corrections = Corrections()


@corrections.of(aten.isinf.default)
def isinf(x: Value) -> Value | None:
    return op.IsInf(x) if x.dtype == DOUBLE else None


@corrections.of(aten.isposinf.default)
def isposinf(x: Value) -> Value | None:
    return op.IsInf(x, detect_negative=0) if x.dtype == DOUBLE else None


@corrections.of(aten.isneginf.default)
def isneginf(x: Value) -> Value | None:
    return op.IsInf(x, detect_positive=0) if x.dtype == DOUBLE else None
