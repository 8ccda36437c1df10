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
        if attn_mask is None:
            return attention(query, key, value, attn_mask, *args, **kwargs)
        zero = op.Constant(value=ir.tensor(0.0, dtype=query.dtype))
        highest = op.ReduceMax(op.Cast(attn_mask, to=ir.DataType.FLOAT), [-1])
        if attn_mask.dtype != ir.DataType.BOOL:
            result = attention(query, key, value, attn_mask, *args, **kwargs)
            return op.Where(op.IsInf(highest, detect_positive=0), zero, result)
        # Such a query may attend to everything, in a mask that all layers share. So no softmax can give NaN,
        # and none needs the search for it that torch's translation adds for a boolean mask.
        is_open = op.Or(attn_mask, op.Not(op.Cast(highest, to=ir.DataType.BOOL)))
        bias = op.Where(is_open, zero, op.Constant(value=ir.tensor(query.dtype.min, dtype=query.dtype)))
        bias.dtype, bias.shape = query.dtype, attn_mask.shape
        return op.Mul(attention(query, key, value, bias, *args, **kwargs), op.Cast(highest, to=query.dtype))

    return corrected
