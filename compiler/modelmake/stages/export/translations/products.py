"""Products and running products. Those of integers are exact, and overflow as torch's do."""

import torch
from onnxscript import opset18 as op

from modelmake.stages.export.translations.reduction import reduce
from modelmake.stages.export.translations.scan import scan
from modelmake.stages.export.translations.table import Corrections
from modelmake.stages.export.translations.values import (
    INT64,
    Value,
    accumulated_type,
    cast,
    constant,
    in_floats,
    typed,
)

aten = torch.ops.aten
corrections = Corrections()


@corrections.of(aten.prod.default, aten.prod.dim_int)
def prod(x: Value, dim: int | None = None, keepdim: bool = False, dtype: int | None = None) -> Value | None:
    wanted = accumulated_type(x, dtype)
    if wanted.is_floating_point():
        return None
    dims = None if dim is None else [dim]
    return cast(reduce(cast(cast(x, wanted), INT64), dims, keepdim, _running_integers, empty=1), wanted)


@corrections.of(aten.cumprod.default)
def cumprod(x: Value, dim: int, dtype: int | None = None) -> Value:
    wanted = accumulated_type(x, dtype)
    if wanted.is_floating_point():
        return in_floats(lambda x: scan(x, dim, _multiply_floats), cast(x, wanted))
    return cast(typed(_running_integers(cast(cast(x, wanted), INT64), dim), INT64), wanted)


def _running_integers(x: Value, axis: int) -> Value:
    return scan(x, axis, op.Mul)


def _multiply_floats(x: Value, y: Value) -> Value:
    """A product in which 0 times infinity is 0: a part of a row may overflow, though another is 0."""
    product = x * y
    return op.Where(op.And(op.IsNaN(product), op.Not(op.IsNaN(x + y))), constant(0, x.dtype), product)
