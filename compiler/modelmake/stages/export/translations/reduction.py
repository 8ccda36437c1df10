"""A reduction as the last of its running results. ONNX Runtime's own take integers through float64."""

from collections.abc import Callable, Sequence

import onnx_ir as ir
from onnxscript import opset18 as op

from modelmake.stages.export.translations.values import INT64, Value, constant, typed


def reduce(
    x: Value, dims: Sequence[int] | None, keepdim: bool, running: Callable[[Value, int], Value], empty: int
) -> Value:
    """Reduces all axes if `dims` names none. `empty` is the result for no elements."""
    dtype, sizes = x.dtype, list(x.shape)
    if not sizes:
        return op.Identity(x)
    for axis in sorted({dim % len(sizes) for dim in dims or range(len(sizes))}, reverse=True):
        results = running(x, axis)
        if not isinstance(sizes[axis], int) or sizes[axis] == 0:
            pads = [int(place == axis) for place in range(2 * len(sizes))]
            results = op.Pad(results, pads, constant(empty, dtype))
        x = typed(op.Gather(results, constant([-1] if keepdim else -1, INT64), axis=axis), dtype)
        sizes[axis : axis + 1] = [1] if keepdim else []
        x.shape = ir.Shape(sizes)
    return x
