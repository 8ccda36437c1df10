"""Operators on the bits of integers. All go by way of 64 bits, and the cast back drops the excess."""

import numpy as np
import onnx
from onnx import TensorProto as T

from modelmake.stages.onnx.opset.registry import Replacement, lowers
from modelmake.stages.onnx.opset.schemas import Blocked
from modelmake.stages.onnx.opset.site import Site, Value


def _numpy_type(dtype: int) -> np.dtype[np.generic]:
    return onnx.helper.tensor_dtype_to_np_dtype(dtype)


@lowers(18, "BitwiseNot")
def complement(at: Site) -> Replacement:
    return (-1 - at[0].cast(T.INT64)).cast(at[0].known_dtype())


@lowers(18, "BitwiseAnd", "BitwiseOr", "BitwiseXor")
def bit_by_bit(at: Site) -> Replacement:
    dtype = at[0].dtype or at[1].known_dtype()
    places = np.arange(8 * _numpy_type(dtype).itemsize, dtype=np.uint64)

    def bits(x: Value) -> Value:
        shifted = x.cast(T.UINT64).op("Unsqueeze", [-1]).op("BitShift", places, direction="RIGHT")
        return (shifted % 2).cast(T.INT64)

    a, b = bits(at[0]), bits(at[1])
    match at.node.op_type:
        case "BitwiseAnd":
            result = a * b
        case "BitwiseOr":
            result = a + b - a * b
        case _:
            result = (a + b) % 2
    # ReduceSum may add integers as doubles. MatMul is exact.
    weights = (np.uint64(1) << places).astype(np.int64)[:, None]
    return result.op("MatMul", weights).op("Squeeze", [-1]).cast(dtype)


@lowers(28, "BitShift")
def any_shift(at: Site) -> Replacement:
    """Replace a shift of a signed type, or by the whole width or more. Older opsets define neither."""
    kind = _numpy_type(dtype := at[0].dtype or at[1].known_dtype())
    width, known = 8 * kind.itemsize, at[1].constant
    if kind.kind == "u" and known is not None and (known < width).all():
        return None
    x, count = at[0].cast(T.INT64), at[1].cast(T.UINT64)
    # Shifting ones into a negative number is shifting zeros into its complement.
    negative = x < 0 if kind.kind == "i" and at.get("direction") == "RIGHT" else None
    x = negative.where(-1 - x, x) if negative else x
    shifted = x.cast(T.UINT64).op("BitShift", count % 64, direction=at.get("direction")).cast(T.INT64)
    shifted = (count < width).where(shifted, 0)
    return (negative.where(-1 - shifted, shifted) if negative else shifted).cast(dtype)


@lowers(26, "BitCast")
def same_bits(at: Site) -> Replacement:
    x, to = at[0], at.get("to")
    if to != x.known_dtype() and not (_numpy_type(x.dtype).kind in "iub" and _numpy_type(to).kind in "iu"):
        raise Blocked(
            "it reinterprets bits as other than an integer, or those of a float, which needs opset 26"
        )
    return x.cast(to)
