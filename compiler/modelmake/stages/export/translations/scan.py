"""A running result along an axis, for any associative operation, in log₂(length) passes over the tensor."""

from collections.abc import Callable

from onnxscript import opset18 as op

from modelmake.stages.export.translations.loop import repeat
from modelmake.stages.export.translations.values import INT64, Value, constant, typed


def scan(x: Value, axis: int, combine: Callable[[Value, Value], Value]) -> Value:
    """The running result of `combine` along an axis.

    Each pass combines an element with the one `offset` before it, and doubles the offset. The passes are
    written out if the length is fixed. Otherwise they are a `Loop`.
    """
    if not x.shape:
        return op.Identity(x)
    axis %= len(x.shape)
    dtype, places = x.dtype, positions(x, axis)
    trailing = len(x.shape) - axis - 1

    def step(running: Value, offset: Value) -> list[Value]:
        is_done = places < offset
        earlier = op.Gather(running, op.Where(is_done, places, places - offset), axis=axis)
        combined = combine(typed(earlier, dtype), running)
        return [typed(op.Where(as_column(is_done, trailing), running, combined), dtype), offset + offset]

    if not isinstance(length := x.shape[axis], int):
        is_needed = constant([2**n for n in range(31)], INT64) < op.Shape(x, start=axis, end=axis + 1)
        passes = op.ReduceSum(op.Cast(is_needed, to=INT64), keepdims=False)
        return repeat(passes, step, [x, constant(1, INT64)])[0]
    for n in range(max(length - 1, 0).bit_length()):
        x, _ = step(x, constant(2**n, INT64))
    return op.Identity(x)


def positions(x: Value, axis: int) -> Value:
    """0, 1, … for the length of an axis."""
    length = x.shape[axis]
    end = (
        constant(length, INT64) if isinstance(length, int) else op.Gather(op.Shape(x), constant(axis, INT64))
    )
    return op.Range(constant(0, INT64), end, constant(1, INT64))


def as_column(vector: Value, trailing: int) -> Value:
    """Append `trailing` axes of size 1 to a vector, so that it broadcasts along an earlier axis."""
    return op.Unsqueeze(vector, list(range(1, trailing + 1))) if trailing else vector
