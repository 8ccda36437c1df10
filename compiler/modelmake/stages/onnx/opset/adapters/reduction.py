"""Reductions, whose axes moved from an attribute to an input, and their relatives."""

import numpy as np
from onnx import TensorProto as T

from modelmake.stages.onnx.opset.registry import Replacement, lowers, raises
from modelmake.stages.onnx.opset.site import END, Site, Value

_SINCE_18 = tuple(
    f"Reduce{kind}" for kind in ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "SumSquare")
)


@raises(13, "ReduceSum", "Squeeze", "Unsqueeze")
@raises(18, *_SINCE_18)
def axes_to_input(at: Site) -> Replacement:
    at.set_inputs(at[0], at.pop("axes") or None)
    return None


@lowers(13, "ReduceSum")
@lowers(18, *_SINCE_18)
def axes_to_attribute(at: Site) -> Replacement:
    x, axes = at[0], at.optional(1)
    empty_is_none = at.pop("noop_with_empty_axes")
    known = np.empty(0) if axes is None or axes.dims == [0] else axes.constant
    if axes is not None and known is None:
        return _over_runtime_axes(at, x, axes, empty_is_none)
    if known is not None and known.size:
        # ONNX Runtime ignores a negative axis when the input is empty.
        rank = len(x.dims or ())
        at.set(axes=[axis + rank if axis < 0 else axis for axis in known.ravel().tolist()])
    elif empty_is_none:
        # Not always the input itself: ReduceL1 still takes the absolute value.
        return x.op("Unsqueeze", [0]).op(at.node.op_type, [0], keepdims=0)
    at.set_inputs(x)
    return None


def _over_runtime_axes(at: Site, x: Value, axes: Value, empty_is_none: bool) -> Value:
    """Split each axis in two, with its length in the second half if it is chosen, and reduce those halves."""
    operator, keepdims = at.node.op_type, at.get("keepdims")
    rank = x.known_rank()
    if rank == 0:
        return x.op(operator)
    chosen = chosen_axes(at, axes, rank)
    if not empty_is_none:
        chosen = chosen | axes.op("Size").op("Equal", 0)
    shape = x.op("Shape")
    kept, reduced = chosen.where(1, shape), chosen.where(shape, 1)
    pairs = at.op("Concat", kept.op("Unsqueeze", [1]), reduced.op("Unsqueeze", [1]), axis=1)
    y = x.reshape(pairs.op("Reshape", [2 * rank])).op(operator, range(1, 2 * rank, 2), keepdims=0)
    return y if keepdims else y.reshape(shape.op("Compress", ~chosen, axis=0))


def chosen_axes(at: Site, axes: Value, rank: int) -> Value:
    """For each of `rank` axes, whether it is among `axes`."""
    positions = axes.op("Reshape", [-1]) % rank
    return at.op("ScatterElements", np.zeros(rank, np.int64), positions, positions * 0 + 1) > 0


@lowers(20, "ReduceMax", "ReduceMin")
def reduce_booleans(at: Site) -> Replacement:
    if at[0].dtype != T.BOOL:
        return None
    # uint8 has the right extremes for a reduction of nothing.
    return at[0].cast(T.UINT8).op(at.node.op_type, at.optional(1), **at.attributes).cast(T.BOOL)


@lowers(12, "ArgMax", "ArgMin")
def select_last_index(at: Site) -> Replacement:
    if not at.pop("select_last_index"):
        return None
    x, axis = at[0], at.get("axis")
    backwards = x.op("Slice", [-1], [-END], [axis], [-1])
    return x.size(axis) - 1 - backwards.op(at.node.op_type, **at.attributes)


@raises(10, "TopK")
def k_to_input(at: Site) -> Replacement:
    at.set_inputs(at[0], [at.pop("k")])
    return None
