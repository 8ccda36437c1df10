"""Elementwise operators whose translations by torch fail for some types of integer."""

import torch
from onnxscript import opset18 as op

from modelmake.stages.export.translations.table import Corrections
from modelmake.stages.export.translations.values import (
    BOOL,
    INT64,
    Value,
    constant,
)

aten = torch.ops.aten
corrections = Corrections()


@corrections.of(aten.ceil.default, aten.floor.default, aten.round.default, aten.trunc.default)
def rounded(x: Value) -> Value | None:
    return None if x.dtype.is_floating_point() else op.Identity(x)


@corrections.of(aten.isnan.default)
def isnan(x: Value) -> Value | None:
    return None if x.dtype.is_floating_point() else op.Expand(constant(False, BOOL), op.Shape(x))


@corrections.of(aten.isfinite.default)
def isfinite(x: Value) -> Value | None:
    return None if x.dtype.is_floating_point() else op.Expand(constant(True, BOOL), op.Shape(x))


@corrections.of(aten.relu.default)
def relu(x: Value) -> Value | None:
    """ReLU of int64, for which ONNX Runtime has no kernel."""
    if x.dtype != INT64:
        return None
    zero = constant(0, INT64)
    return op.Where(x < zero, zero, x)


@corrections.of(aten.hardtanh.default)
def hardtanh(x: Value, min_val: float = -1, max_val: float = 1) -> Value | None:
    """A clamp of integers. Torch's translation takes the bounds through float32."""
    if x.dtype.is_floating_point():
        return None
    return op.Clip(x, constant(int(min_val), x.dtype), constant(int(max_val), x.dtype))
