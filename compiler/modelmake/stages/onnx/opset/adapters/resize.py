"""Resize, and Upsample before it."""

import numpy as np

from modelmake.stages.onnx.opset.adapters.padding import spread
from modelmake.stages.onnx.opset.adapters.sampling import resample
from modelmake.stages.onnx.opset.registry import Replacement, lowers, raises
from modelmake.stages.onnx.opset.schemas import Blocked
from modelmake.stages.onnx.opset.site import Site, Value

_TRANSFORM = "coordinate_transformation_mode"


@raises(9, "Upsample")
def scales_to_input(at: Site) -> Replacement:
    at.node.input.append(at.literal(at.pop("scales")).name)
    return None


@raises(10, "Upsample")
def upsample(at: Site) -> Replacement:
    mode = at.get("mode").replace("bilinear", "linear")
    if at.target == 10:
        return at.op("Resize", at[0], at[1], mode=mode, opset=10)
    return _asymmetric(at[0], at[1], mode, "floor")


@raises(11, "Resize")
def first_resize(at: Site) -> Replacement:
    """Version 10 rounds down along the axes that it enlarges, and up along those that it shrinks."""
    x, scales, mode = at[0], at[1], at.get("mode")
    known = scales.constant
    if mode != "nearest" or (known is not None and (known >= 1).all()):
        return _asymmetric(x, scales, mode, "floor")
    if known is not None and (known <= 1).all():
        return _asymmetric(x, scales, mode, "ceil")
    return _asymmetric(_asymmetric(x, scales.op("Min", 1), mode, "ceil"), scales.op("Max", 1), mode, "floor")


def _asymmetric(x: Value, scales: Value, mode: str, rounding: str) -> Value:
    return x.op("Resize", None, scales, mode=mode, nearest_mode=rounding, **{_TRANSFORM: "asymmetric"})


@raises(13, "Resize")
def omit_empty_inputs(at: Site) -> Replacement:
    if at.get(_TRANSFORM) == "tf_half_pixel_for_nn":
        if (at.get("mode"), at.get("nearest_mode")) != ("nearest", "floor"):
            raise Blocked("it uses tf_half_pixel_for_nn, which was removed in opset 13")
        at.set(nearest_mode="round_prefer_ceil", **{_TRANSFORM: "half_pixel"})
    at.set_inputs(at[0], *_arguments(at))
    return None


@lowers(13, "Resize")
def spell_out_empty_inputs(at: Site) -> Replacement:
    roi, scales, sizes = _arguments(at)
    empty = np.empty(0, np.float32)
    at.set_inputs(at[0], roi or empty, scales or empty, sizes)
    return None


def _arguments(at: Site) -> list[Value | None]:
    """The region, the scales and the sizes. An empty tensor stands for none."""
    return [None if value is None or value.dims == [0] else value for value in map(at.optional, (1, 2, 3))]


@lowers(19, "Resize")
def symmetric(at: Site) -> Replacement:
    """Replace half_pixel_symmetric, which differs from half_pixel only where a size was rounded."""
    if at.get(_TRANSFORM) != "half_pixel_symmetric":
        return None
    _, scales, sizes = _arguments(at)
    known = scales.constant if scales else np.ones(1)
    if known is None or (known % 1).any() or at.get("keep_aspect_ratio_policy") != "stretch":
        return resample(at, scales, sizes)
    at.set(**{_TRANSFORM: "half_pixel"})
    return None


@lowers(18, "Resize")
def some_axes(at: Site) -> Replacement:
    x, (roi, scales, sizes) = at[0], _arguments(at)
    filters = at.get("antialias") and at.get("mode") != "nearest"
    if filters or (sizes and at.get("keep_aspect_ratio_policy") != "stretch"):
        return resample(at, scales, sizes)
    at.pop("antialias")
    at.pop("keep_aspect_ratio_policy")
    if not (axes := at.pop("axes")):
        return None
    rank = x.known_rank()
    axes = [axis % rank for axis in axes]
    at.set_inputs(
        x,
        roi and spread(roi, [*axes, *(axis + rank for axis in axes)], [0] * rank + [1] * rank),
        scales and spread(scales, axes, [1] * rank),
        sizes and x.op("Shape").op("ScatterElements", axes, sizes),
    )
    return None
