"""Attention for a query whose keys are all masked."""

from collections.abc import Callable
from typing import Any

import onnx_ir as ir
from onnxscript import opset18 as op


def with_masked_rows_zeroed(attention: Callable[..., Any]) -> Callable[..., Any]:
    """Correct a translation of attention to give zeros for a query that may attend to nothing, as torch does.

    That happens with left padding. Torch's translation gives the mean of the values for a boolean mask, and
    NaN for a float one.
    """

    def corrected(query: Any, key: Any, value: Any, attn_mask: Any = None, *args: Any, **kwargs: Any) -> Any:
        result = attention(query, key, value, attn_mask, *args, **kwargs)
        if attn_mask is None:
            return result
        if attn_mask.dtype == ir.DataType.BOOL:
            attends = op.ReduceMax(op.Cast(attn_mask, to=ir.DataType.FLOAT), [-1])
            return op.Mul(result, op.Cast(attends, to=query.dtype))
        highest = op.ReduceMax(op.Cast(attn_mask, to=ir.DataType.FLOAT), [-1])
        zero = op.Constant(value=ir.tensor(0.0, dtype=query.dtype))
        return op.Where(op.IsInf(highest, detect_positive=0), zero, result)

    return corrected
