"""Bit shifts. Torch's translations give int8 for uint8, and lack `<<` and `>>` between tensors."""

from functools import partial

import onnx_ir as ir
import torch
from onnxscript import opset18 as op
from onnxscript.function_libs.torch_lib.ops.core import aten_bitwise_left_shift, aten_bitwise_right_shift

from modelmake.stages.export.translations.table import Corrections, Translation
from modelmake.stages.export.translations.values import Operand, Value, cast, result_type

aten = torch.ops.aten
corrections = Corrections()


def _shift(direction: str, signed: Translation, x: Operand, bits: Operand) -> Value:
    dtype = result_type(x, bits)
    x, bits = cast(x, dtype), cast(bits, dtype)
    return op.BitShift(x, bits, direction=direction) if dtype == ir.DataType.UINT8 else signed(x, bits)


for direction, named, symbol, signed in (
    ("LEFT", aten.bitwise_left_shift, aten.__lshift__, aten_bitwise_left_shift),
    ("RIGHT", aten.bitwise_right_shift, aten.__rshift__, aten_bitwise_right_shift),
):
    overloads = (named.Tensor, named.Tensor_Scalar, named.Scalar_Tensor, symbol.Tensor, symbol.Scalar)
    corrections.of(*overloads)(partial(_shift, direction, signed))
