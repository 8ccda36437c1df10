"""Pooling, and the other operators that slide a window."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from modelmake.runtime.tensors import Array
from modelmake.stages.onnx.opset.registry import Replacement, lowers, raises
from modelmake.stages.onnx.opset.schemas import Blocked
from modelmake.stages.onnx.opset.site import Site, Value


@dataclass(frozen=True)
class _Window:
    kernel: Array
    strides: Array
    dilations: Array
    before: Array
    after: Array
    ceil: bool

    @classmethod
    def of(cls, at: Site) -> "_Window":
        kernel = np.array(at.get("kernel_shape"))
        strides, dilations = (
            np.array(at.get(name) or [1] * len(kernel)) for name in ("strides", "dilations")
        )
        pads = np.array(at.get("pads") or [0] * 2 * len(kernel))
        # With SAME padding the windows end exactly at the edge, so there is nothing to round.
        ceil = bool(at.get("ceil_mode")) and not at.get("auto_pad").startswith("SAME")
        return cls(kernel, strides, dilations, pads[: len(kernel)], pads[len(kernel) :], ceil)

    @property
    def extent(self) -> Array:
        """How far a window goes past its first element."""
        return np.asarray((self.kernel - 1) * self.dilations)

    @property
    def overhang(self) -> Array:
        """The further padding with which rounding down gives the windows of `ceil_mode`."""
        return np.asarray(np.clip(self.extent - self.after, 0, (self.strides - 1) * self.ceil))

    @property
    def may_start_in_padding(self) -> bool:
        return self.ceil and bool((self.after + self.strides - 1 > self.extent).any())


@lowers(22, "AveragePool", "MaxPool", "LpPool")
def last_window(at: Site) -> Replacement:
    """Leave out a last window of nothing but padding, which `ceil_mode` could add in older opsets."""
    window = _Window.of(at)
    return _round_down(at, window) if window.may_start_in_padding else None


@lowers(19, "AveragePool")
@lowers(18, "LpPool")
def dilations(at: Site) -> Replacement:
    window = _Window.of(at)
    if (window.dilations > 1).any():
        return _convolve(at, window)
    at.pop("dilations")
    if at.node.op_type == "LpPool":
        at.pop("ceil_mode")
        return _round_down(at, window) if window.ceil else None
    return None


def _round_down(at: Site, window: _Window) -> Replacement:
    before, after = window.before, window.after + window.overhang
    if (window.dilations > 1).any() and at.node.op_type != "MaxPool":
        return _convolve(at, window)
    if (after >= window.kernel).any():
        raise Blocked("its last dilated window may start in the padding, which is defined from opset 22")
    if at.get("count_include_pad"):
        # The declared padding counts towards the average, and the overhang does not.
        at.pop("count_include_pad")
        at.set_inputs(at[0].op("Pad", [0, 0, *before, 0, 0, *window.after]))
        before, after = before * 0, window.overhang
    at.pop("ceil_mode")
    at.pop("auto_pad")
    at.set(pads=[*before.tolist(), *after.tolist()])
    return None


def _convolve(at: Site, window: _Window) -> Value:
    """Sums over dilated windows, as a convolution of each channel with ones."""
    if at.get("auto_pad").startswith("SAME"):
        raise Blocked("it has both dilations and automatic padding, which older opsets cannot express")
    x = at[0]
    spatial = x.op("Shape", start=2)

    def sums(planes: Value, before: Array, after: Array) -> Value:
        steps: dict[str, Any] = {"strides": window.strides.tolist(), "dilations": window.dilations.tolist()}
        return planes.op(
            "Conv", np.ones((1, 1, *window.kernel)), pads=[*before.tolist(), *after.tolist()], **steps
        )

    planes = x.op("Reshape", at.vector(-1, 1, spatial))
    padding = (window.before, window.after + window.overhang)
    if at.node.op_type == "LpPool":
        power = at.get("p")
        y = sums(planes.op("Abs").op("Pow", at.literal(power, x)), *padding).op(
            "Pow", at.literal(1 / power, x)
        )
    else:
        counted = at.literal(1, x).op("Expand", at.vector(1, 1, spatial))
        if at.get("count_include_pad"):
            counted = counted.op("Pad", [0, 0, *window.before, 0, 0, *window.after], 1)
            counts = sums(counted, window.before * 0, window.overhang)
        else:
            counts = sums(counted, *padding)
        y = sums(planes, *padding) / counts.op("Max", 1)
    return y.reshape(at.vector(x.op("Shape", end=2), y.op("Shape", start=2)))


@lowers(18, "Col2Im")
def columns_to_image(at: Site) -> Replacement:
    """A transposed convolution in which each input channel lights one position of the block."""
    x, image, block = at[0], at[1], at[2]
    rank = block.known_length()
    strides, dilations = (at.get(name) or [1] * rank for name in ("strides", "dilations"))
    pads = np.array(at.get("pads") or [0] * 2 * rank)
    counts = (image + (pads[:rank] + pads[rank:] - 1) - (block - 1) * dilations) / strides + 1
    area = block.op("ReduceProd", keepdims=0)
    cells = at.op("Range", 0, area, 1)
    kernel = (
        cells.op("Unsqueeze", [1]).op("Equal", cells).cast_like(x).op("Reshape", at.vector(area, 1, block))
    )
    planes = x.op("Reshape", at.vector(-1, area, counts))
    full = planes.op("ConvTranspose", kernel, strides=strides, dilations=dilations)
    # Blocks may stop short of the edge, so pad first and then cut.
    starts = pads[:rank]
    padded = full.op("Pad", [0] * (rank + 4) + [int(s + p) for s, p in zip(strides, starts, strict=True)])
    cut = padded.op("Slice", starts, image + starts, range(2, rank + 2))
    return cut.reshape(at.vector(x.size(0), x.size(1) / area, image))


@raises(16, "RoiAlign")
def spell_out_corners(at: Site) -> Replacement:
    """The attribute that came in opset 16 has a default that is not the old meaning."""
    at.set(coordinate_transformation_mode="output_half_pixel")
    return None


@lowers(16, "RoiAlign")
def pixel_corners(at: Site) -> Replacement:
    if at.pop("coordinate_transformation_mode") != "output_half_pixel":
        raise Blocked("it aligns regions with the centres of pixels, which needs opset 16")
    return None
