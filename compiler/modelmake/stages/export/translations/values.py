"""The types and constants of a translation's operands.

The exporter types a Python number by its neighbour, but knows no type for a value made inside a translation,
and then takes float32 or int64. So constants are written with their type.
"""

from collections.abc import Callable
from typing import Any

import onnx_ir as ir
import torch
from onnx_ir.tensor_adapters import from_torch_dtype, to_torch_dtype
from onnxscript import opset18 as op

Value = Any
"""An `ir.Value` whose arithmetic and `<`, `>` add nodes. Its `==` does not."""
Operand = Any
"""A `Value` or a Python number."""

FLOAT, DOUBLE, INT64, BOOL = ir.DataType.FLOAT, ir.DataType.DOUBLE, ir.DataType.INT64, ir.DataType.BOOL


def constant(number: Any, dtype: ir.DataType) -> Value:
    return typed(op.Constant(value=ir.tensor(number, dtype=dtype)), dtype)


def typed(value: Value, dtype: ir.DataType) -> Value:
    value.dtype = dtype
    return value


def cast(operand: Operand, dtype: ir.DataType) -> Value:
    if not isinstance(operand, ir.Value):
        return constant(operand, dtype)
    if operand.dtype == dtype:
        return operand
    result = typed(op.Cast(operand, to=dtype), dtype)
    result.shape = operand.shape
    return result


def result_type(first: Operand, second: Operand) -> ir.DataType:
    """The type that torch gives the sum of two operands."""

    def stand_in(operand: Operand) -> Any:
        if not isinstance(operand, ir.Value):
            return operand
        assert operand.dtype is not None
        return torch.empty([1] if operand.shape else [], dtype=to_torch_dtype(operand.dtype), device="meta")

    return from_torch_dtype(torch.result_type(stand_in(first), stand_in(second)))


def accumulated_type(x: Value, dtype: int | None) -> ir.DataType:
    """The type of a sum or a product. The exporter passes a `dtype` of None as -1."""
    if dtype is not None and dtype != -1:
        return ir.DataType(dtype)
    return x.dtype if x.dtype.is_floating_point() else INT64


def in_floats(formula: Callable[..., Value], *operands: Operand) -> Value:
    """Apply `formula` as torch does: in float32 at least, with the result in the operands' float type."""
    dtype = result_type(operands[0], operands[-1])
    inner = DOUBLE if dtype == DOUBLE else FLOAT
    result = typed(formula(*(cast(operand, inner) for operand in operands)), inner)
    return cast(result, dtype) if dtype.is_floating_point() else result


def before_casts(operand: Operand) -> Operand:
    while (source := made_by(operand, "Cast")) is not None:
        operand = source
    return operand


def made_by(operand: Operand, operator: str) -> Value | None:
    """The input of the node that gives `operand`, if that node is an `operator`."""
    node = operand.producer() if isinstance(operand, ir.Value) else None
    return node.inputs[0] if node is not None and (node.domain, node.op_type) == ("", operator) else None


def known_number(operand: Operand) -> Any:
    """The number that the model's code gave, which the exporter may have made a tensor. Otherwise None."""
    if not isinstance(operand, ir.Value):
        return operand
    source = before_casts(operand)
    # A weight has no producer, and its value must not shape the graph.
    tensor = ir.convenience.get_const_tensor(source) if source.producer() else None
    if tensor is None or tensor.shape.rank() or operand.dtype is None:
        return None
    return tensor.numpy().astype(operand.dtype.numpy()).item()
