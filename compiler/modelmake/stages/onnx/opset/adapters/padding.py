"""Pad."""

import numpy as np

from modelmake.stages.onnx.opset.registry import Replacement, lowers, raises
from modelmake.stages.onnx.opset.site import Site, Value


@raises(11, "Pad")
def pads_to_input(at: Site) -> Replacement:
    at.set_inputs(at[0], at.pop("pads"), at.pop("value") or None)
    return None


@lowers(18, "Pad")
def some_axes(at: Site) -> Replacement:
    at.set_inputs(at[0], _pads_of_all_axes(at), at.optional(2))
    return None


@lowers(19, "Pad")
def wrap(at: Site) -> Replacement:
    if at.get("mode") != "wrap":
        return None
    x, pads = at[0], _pads_of_all_axes(at)
    known = pads.constant
    rank = x.known_rank() if known is None else len(known) // 2
    if known is None or (known < 0).any():
        # Negative pads crop the tensor before the rest wraps around.
        x, pads = x.op("Pad", pads.op("Min", 0)), pads.op("Max", 0)
    for axis in range(rank):
        if known is None or known[axis] > 0 or known[axis + rank] > 0:
            size, before, after = x.size(axis), pads.op("Gather", axis), pads.op("Gather", axis + rank)
            x = x.op(
                "Gather", at.op("Range", before.op("Neg"), size + after, 1) % size.op("Max", 1), axis=axis
            )
    return x


def _pads_of_all_axes(at: Site) -> Value:
    pads, axes = at[1], at.optional(3)
    if axes is None:
        return pads
    rank = at[0].known_rank()
    if (known := axes.constant) is not None:
        return spread(pads, [*known % rank, *known % rank + rank], [0] * 2 * rank)
    starts = axes.cast_like(pads) % rank
    return at.op("ScatterElements", [0] * 2 * rank, at.vector(starts, starts + rank), pads)


def spread(values: Value, positions: list[int], rest: list[int]) -> Value:
    """Put `values` into `rest` at `positions`. Constant values give a constant, as many runtimes demand."""
    if (known := values.constant) is None:
        return values.site.op("ScatterElements", rest, np.array(positions, np.int64), values)
    full = np.array(rest, known.dtype)
    full[positions] = known
    return values.site.literal(full)
