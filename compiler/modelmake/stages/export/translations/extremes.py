"""The forms of maximum and minimum for which torch has no translation."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from onnxscript import opset18 as op

from modelmake.stages.export.translations.scan import as_column, positions, scan
from modelmake.stages.export.translations.table import Corrections
from modelmake.stages.export.translations.values import (
    DOUBLE,
    FLOAT,
    INT64,
    Value,
    cast,
    constant,
    typed,
)

aten, prims = torch.ops.aten, torch.ops.prims
Binary = Callable[[Value, Value], Value]


def _of_all_axes(
    reduction: Callable[..., Value], x: Value, dim: Sequence[int] = (), keepdim: bool = False
) -> Value | None:
    return None if dim else reduction(x, keepdims=keepdim)


def _ignoring_nan(choose: Binary, x: Value, y: Value) -> Value:
    if not x.dtype.is_floating_point():
        return choose(x, y)
    return op.Where(op.IsNaN(x), y, op.Where(op.IsNaN(y), x, choose(x, y)))


def _running(beats: Binary, x: Value, dim: int) -> tuple[Value, Value]:
    """The best value so far, and the last place that held it. NaN beats every number."""
    if not x.shape:
        return op.Identity(x), constant(0, INT64)
    is_float = x.dtype.is_floating_point()
    wide = cast(x, (DOUBLE if x.dtype == DOUBLE else FLOAT) if is_float else INT64)

    def holds(value: Value, rival: Value) -> Value:
        return op.Or(beats(value, rival), op.IsNaN(value)) if is_float else beats(value, rival)

    axis = dim % len(x.shape)
    best = scan(wide, axis, lambda earlier, later: op.Where(holds(later, earlier), later, earlier))
    places = as_column(positions(x, axis), len(x.shape) - axis - 1)
    records = typed(op.Where(holds(wide, best), places, constant(0, INT64)), INT64)
    records.shape = x.shape
    indices = scan(records, axis, lambda earlier, later: op.Where(later > earlier, later, earlier))
    return cast(typed(best, wide.dtype), x.dtype), indices


corrections = Corrections(
    {
        aten.amax.default: partial(_of_all_axes, op.ReduceMax),
        aten.amin.default: partial(_of_all_axes, op.ReduceMin),
        prims.fmax.default: partial(_ignoring_nan, op.Max),
        prims.fmin.default: partial(_ignoring_nan, op.Min),
        aten.cummax.default: partial(_running, op.GreaterOrEqual),
        aten.cummin.default: partial(_running, op.LessOrEqual),
    }
)
