"""The registry of translations from torch operators to ONNX: torch's own, corrected, and the user's.

Building it takes longer than a small export, so importing this module does that once for all workers.
"""

import copy
import logging
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import onnx_ir as ir
import torch
from onnxscript import opset18 as op
from torch.onnx._internal.exporter._registration import ONNXRegistry

from modelmake.core.errors import StageError
from modelmake.stages import user_code


def registry_for(opset: int, table_reference: str | None) -> ONNXRegistry:
    registry = copy.copy(_standard_registry(opset))
    registry.functions = {operator: list(found) for operator, found in registry.functions.items()}
    table = user_code.load(table_reference) if table_reference else {}
    if not isinstance(table, Mapping) or not all(map(callable, [*table, *table.values()])):
        raise StageError(
            f"{table_reference} is not a translation table.\n"
            "Write a dict from each torch operator, such as torch.ops.aten.add.Tensor, to one function."
        )
    for operator, function in table.items():
        for overload in _overloads(operator):
            registry.register_op(overload, function)
    return registry


def _overloads(operator: Any) -> list[Any]:
    if isinstance(operator, torch._ops.OpOverloadPacket):
        return [getattr(operator, name) for name in operator.overloads()]  # type: ignore[no-untyped-call]
    # What `torch.library.custom_op` returns.
    return [getattr(operator, "_opoverload", operator)]


@cache
def _standard_registry(opset: int) -> ONNXRegistry:
    # It warns of each optional library that is not installed.
    logging.getLogger(ONNXRegistry.__module__).setLevel(logging.ERROR)
    registry: ONNXRegistry = ONNXRegistry.from_torchlib(opset)
    for entry in registry.get_decomps(torch.ops.aten.scaled_dot_product_attention.default):
        entry.onnx_function = _with_masked_rows_zeroed(entry.onnx_function)
    return registry


def _with_masked_rows_zeroed(attention: Callable[..., Any]) -> Callable[..., Any]:
    """For a query that may attend to nothing, as in left padding, torch gives zeros.

    Its translation gives the mean of the values for a boolean mask, and NaN for a float one.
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


_standard_registry(20)
