"""QuantizeLinear and DequantizeLinear. What an older opset lacks of them is written as arithmetic."""

import numpy as np
import onnx
from onnx import TensorProto as T

from modelmake.stages.onnx.opset.registry import Replacement, lowers
from modelmake.stages.onnx.opset.schemas import Blocked, tensor_text
from modelmake.stages.onnx.opset.site import Site, Value

_BOTH = ("QuantizeLinear", "DequantizeLinear")


@lowers(23, "QuantizeLinear")
def precision(at: Site) -> Replacement:
    x, scale = at[0], at[1]
    dtype = at.pop("precision") or scale.dtype
    if dtype and {x.dtype, scale.dtype} - {0, dtype}:
        at.set_inputs(x.cast(dtype), scale.cast(dtype), at.optional(2))
    return None


@lowers(23, "DequantizeLinear")
def output_type(at: Site) -> Replacement:
    dtype = at.pop("output_dtype")
    if not dtype or dtype == at[1].dtype:
        return None
    return at[0].op("DequantizeLinear", at[1].cast(T.FLOAT), at.optional(2), **at.attributes).cast(dtype)


@lowers(21, *_BOTH)
def blocks_and_16_bits(at: Site) -> Replacement:
    if at.get("block_size") or _quantized_type(at) in (T.INT16, T.UINT16):
        return _arithmetic(at)
    if (dtype := at.pop("output_dtype")) and not at.optional(2):
        at.set_inputs(at[0], at[1], (at[1] * 0).cast(dtype))
    return None


@lowers(19, "QuantizeLinear")
def saturate(at: Site) -> Replacement:
    """Drop `saturate`. It matters only to the float8 types, which are refused anyway."""
    at.pop("saturate")
    return None


@lowers(13, *_BOTH)
def per_axis(at: Site) -> Replacement:
    if at[1].known_rank():
        return _arithmetic(at)
    at.pop("axis")
    return None


def _quantized_type(at: Site) -> int:
    if zero := at.optional(2):
        return zero.dtype
    return at[0].dtype if at.node.op_type == "DequantizeLinear" else at.get("output_dtype") or T.UINT8


def _arithmetic(at: Site) -> Value:
    x, zero, dtype = at[0], at.optional(2), _quantized_type(at)
    if dtype not in (T.INT8, T.UINT8, T.INT16, T.UINT16, T.INT32):
        raise Blocked(f"it works on {tensor_text(dtype)} in a way that opset {at.target} cannot express")
    scale = _broadcast(at, at[1].cast(T.FLOAT))
    if at.node.op_type == "DequantizeLinear":
        steps = x.cast(T.INT32) - _broadcast(at, zero.cast(T.INT32)) if zero else x
        return (steps.cast(T.FLOAT) * scale).cast_like(at[1])
    steps = (x.cast(T.FLOAT) / scale).op("Round")
    steps = steps + _broadcast(at, zero.cast(T.FLOAT)) if zero else steps
    limits = np.iinfo(onnx.helper.tensor_dtype_to_np_dtype(dtype))
    return steps.op("Clip", limits.min, limits.max).cast(dtype)


def _broadcast(at: Site, parameter: Value) -> Value:
    """A scale or a zero point, shaped to broadcast against the input."""
    x, axis = at[0], at.get("axis")
    if block := at.get("block_size"):
        return parameter.op("Gather", x.positions(axis) / block, axis=axis)
    if parameter.known_rank() == 0:
        return parameter
    return parameter.op("Squeeze", [0]) if parameter.dims == [1] else parameter.along(axis, x.known_rank())
