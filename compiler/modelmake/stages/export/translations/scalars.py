"""Python numbers as operands. Torch's translation takes one through float32 on its way to float64."""

from typing import Any

import onnx_ir as ir
import torch
from onnxscript import opset18 as op

from modelmake.stages.export.translations.table import Corrections
from modelmake.stages.export.translations.values import DOUBLE, Operand, Value, cast, constant

corrections = Corrections()


@corrections.of(torch.ops.aten.scalar_tensor.default)
def scalar_tensor(number: Operand, dtype: int | None = None, **placement: Any) -> Value | None:
    return constant(number, DOUBLE) if dtype == DOUBLE and isinstance(number, float) else None


@corrections.of(torch.ops.prims.scalar_tensor.default)
def primitive_scalar_tensor(number: Operand, dtype: int, **placement: Any) -> Value:
    return op.Identity(cast(number, ir.DataType(dtype)))
