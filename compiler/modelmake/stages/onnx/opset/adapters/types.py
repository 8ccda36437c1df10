"""Casts, constants, and values that are not plain tensors."""

import numpy as np
from onnx import TensorProto as T

from modelmake.stages.onnx.opset.registry import Replacement, lowers
from modelmake.stages.onnx.opset.site import Site
from modelmake.stages.onnx.protos import constant_tensor


@lowers(19, "Cast", "CastLike")
def saturate(at: Site) -> Replacement:
    """Drop `saturate`. It matters only to the float8 types, which are refused anyway."""
    at.pop("saturate")
    return None


@lowers(24, "Cast", "CastLike")
def round_mode(at: Site) -> Replacement:
    """Drop `round_mode`, which matters only to float8e8m0."""
    at.pop("round_mode")
    return None


@lowers(15, "CastLike")
def cast_like(at: Site) -> Replacement:
    return at[0].cast(at[1].known_dtype())


@lowers(12, "Constant")
def plain_value(at: Site) -> Replacement:
    if "value" not in at.attributes and (tensor := constant_tensor(at.node)) is not None:
        at.node.ClearField("attribute")
        at.set(value=tensor)
    return None


@lowers(20, "ConstantOfShape")
def bfloat16_value(at: Site) -> Replacement:
    tensor = at.get("value")
    if tensor is None or tensor.data_type != T.BFLOAT16:
        return None
    return at.op("Constant", value=tensor).op("Squeeze").op("Expand", at[0])


@lowers(14, "Identity")
def same_sequence(at: Site) -> Replacement:
    dtype = at[0].type.sequence_type.elem_type.tensor_type.elem_type
    if not dtype:
        return None
    filler = at.literal(np.zeros(1, np.float32)).cast(dtype)
    return at[0].op("SequenceInsert", filler).op("SequenceErase")


@lowers(18, "OptionalHasElement", "OptionalGetElement")
def not_optional(at: Site) -> Replacement:
    x = at.optional(0)
    if x is not None and x.type.WhichOneof("value") in (None, "optional_type"):
        return None
    return x if at.node.op_type == "OptionalGetElement" else at.literal(x is not None)
