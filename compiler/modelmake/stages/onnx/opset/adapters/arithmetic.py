"""Element-wise arithmetic."""

from functools import reduce
from math import pi, sqrt

import numpy as np
from onnx import TensorProto as T

from modelmake.stages.onnx.opset.registry import Replacement, lowers, raises
from modelmake.stages.onnx.opset.schemas import Blocked
from modelmake.stages.onnx.opset.site import FLOATS, Site, Value


def _is_integer(x: Value) -> bool:
    return bool(x.dtype) and x.dtype not in FLOATS


@raises(11, "Clip")
def bounds_to_inputs(at: Site) -> Replacement:
    x, given = at[0], at.attributes
    bounds = {name: at.pop(name) for name in ("min", "max")}
    with np.errstate(over="ignore"):
        at.set_inputs(x, *(bound if name in given else None for name, bound in bounds.items()))
    return None


@lowers(12, "Clip")
def clip_integers(at: Site) -> Replacement:
    x, low, high = at[0], at.optional(1), at.optional(2)
    if not _is_integer(x):
        return None
    x = x.op("Max", low) if low else x
    return x.op("Min", high) if high else x


@lowers(12, "Max", "Min")
def extreme_integer(at: Site) -> Replacement:
    if not _is_integer(at[0]):
        return None
    beats = "Greater" if at.node.op_type == "Max" else "Less"
    return reduce(lambda a, b: a.op(beats, b).where(a, b), filter(None, at.inputs))


@lowers(14, "Relu")
def relu_integers(at: Site) -> Replacement:
    return at[0].op("Max", 0) if _is_integer(at[0]) else None


@lowers(20, "Gelu")
def gelu(at: Site) -> Replacement:
    """Write Gelu in the forms that runtimes recognize and fuse again, unlike the operator's own body."""
    x = at[0]
    if at.get("approximate") == "tanh":
        curve = ((x + x.op("Pow", at.literal(3, x)) * 0.044715) * sqrt(2 / pi)).op("Tanh")
    else:
        curve = (x / sqrt(2)).op("Erf")
    return x * 0.5 * (curve + 1)


@lowers(12, "Pow")
def mixed_power(at: Site) -> Replacement:
    base, exponent = at[0], at[1]
    if not _is_integer(base) and (base.dtype == exponent.dtype or not (base.dtype or exponent.dtype)):
        return None
    known = exponent.constant
    if _is_integer(base) and known is not None and known.ndim == 0 and known in range(1, 9):
        return reduce(Value.__mul__, [base] * int(known))
    if base.dtype in (T.INT64, T.UINT64):
        raise Blocked("it raises 64-bit integers to a power, which needs opset 12")
    if not _is_integer(base) and known is not None and np.array_equal(known, known.astype(np.float16)):
        return base.op("Pow", at.literal(known, base))
    return base.cast(T.DOUBLE).op("Pow", exponent.cast(T.DOUBLE)).cast_like(base)


@lowers(29, "Gemm")
def matrices_only(at: Site) -> Replacement:
    if at[0].known_rank() != 2:
        raise Blocked("its first input is not a matrix, which needs opset 29")
    return None


@lowers(28, "Mod")
def floored_remainder(at: Site) -> Replacement:
    """Replace Mod on floats, for which older opsets have only the remainder with the dividend's sign."""
    a, b = at[0], at[1]
    if at.get("fmod") or (a if a.dtype else b).known_dtype() not in FLOATS:
        return None
    remainder = a.op("Mod", b, fmod=1)
    floored = (remainder < 0).op("Xor", b < 0).where(remainder + b, remainder)
    magnitude = (remainder.op("Abs") > 0).where(floored, remainder).op("Abs")
    return magnitude * (b < 0).where(at.literal(-1, b), 1)


@raises(10, "Dropout")
@raises(12, "Dropout")
def dropout_for_inference(at: Site) -> Replacement:
    if at.gives(1) and at.node.output[1] in at.scope.read:
        raise Blocked("its mask is used, and before opset 12 that has no defined value outside training")
    del at.node.output[1:]
    at.pop("ratio")
    return None


@lowers(12, "Dropout")
def dropout_inputs(at: Site) -> Replacement:
    x, ratio, training = at[0], at.optional(1), at.optional(2)
    if training and not _is_zero(training) and not (ratio and _is_zero(ratio)):
        raise Blocked("it may run in training mode, which needs opset 12")
    return [x, at.op("Expand", True, x.op("Shape")) if at.gives(1) else None]


def _is_zero(value: Value) -> bool:
    return (known := value.constant) is not None and not known.any()
