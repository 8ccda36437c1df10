"""Sums, means and norms. Sums of integers are exact past 2⁵³, and overflow as torch's do."""

from collections.abc import Sequence

import onnx_ir as ir
import torch
from onnxscript import opset18 as op
from onnxscript.function_libs.torch_lib.ops.linalg import aten_linalg_vector_norm

from modelmake.stages.export.translations.reduction import reduce
from modelmake.stages.export.translations.table import Corrections
from modelmake.stages.export.translations.values import (
    INT64,
    Value,
    accumulated_type,
    before_casts,
    cast,
    constant,
    typed,
)

aten, prims = torch.ops.aten, torch.ops.prims
corrections = Corrections()


@corrections.of(aten.sum.default, aten.sum.dim_IntList)
def sum_integers(
    x: Value, dim: Sequence[int] | None = None, keepdim: bool = False, dtype: int | None = None
) -> Value | None:
    wanted = accumulated_type(x, dtype)
    if not wanted.is_integer() or (wanted == x.dtype == INT64 and _was_narrow(x)):
        return None
    terms = cast(cast(x, wanted), INT64)
    total = reduce(terms, dim, keepdim, _running_sum, empty=0)
    return cast(total, wanted)


@corrections.of(aten.cumsum.default)
def cumsum(x: Value, dim: int, dtype: int | None = None) -> Value | None:
    wanted = accumulated_type(x, dtype)
    if not wanted.is_integer() or not x.shape or wanted == x.dtype == INT64:
        return None
    return cast(typed(_running_sum(cast(cast(x, wanted), INT64), dim), INT64), wanted)


@corrections.of(prims.sum.default)
def primitive_sum(x: Value, dims: Sequence[int] | None, output_dtype: int | None = None) -> Value | None:
    return sum_integers(x, dims, dtype=output_dtype or x.dtype)


@corrections.of(aten.mean.dim)
def mean(
    x: Value, dim: Sequence[int] | None, keepdim: bool = False, dtype: int | None = None
) -> Value | None:
    """A mean of integers. Torch's translation casts to `dtype` only afterwards, which truncates it."""
    if x.dtype.is_floating_point() or not x.shape:
        return None
    return op.ReduceMean(cast(x, accumulated_type(x, dtype)), dim or None, keepdims=keepdim)


@corrections.of(aten.linalg_vector_norm.default)
def vector_norm(
    x: Value, ord: float = 2, dim: Sequence[int] | None = None, keepdim: bool = False, **dtype: int
) -> Value | None:
    """A norm over all axes that keeps them. Without `dim`, torch's translation ignores `keepdim`."""
    if dim is not None or not keepdim or not x.shape:
        return None
    return aten_linalg_vector_norm(x, ord, list(range(len(x.shape))), keepdim, **dtype)


def _running_sum(x: Value, axis: int) -> Value:
    return op.CumSum(x, constant(axis, INT64))


def _was_narrow(x: Value) -> bool:
    """Whether `x` was cast from a mask or from small integers, so that `ReduceSum` is exact."""
    dtype: ir.DataType | None = before_casts(x).dtype
    return dtype is not None and not dtype.is_floating_point() and dtype.bitwidth <= 16
