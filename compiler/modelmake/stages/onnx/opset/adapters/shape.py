"""Operators that read or change a shape, or cut a tensor up."""

from functools import reduce

import numpy as np
from onnx import TensorProto as T

from modelmake.stages.onnx.opset.adapters.reduction import chosen_axes
from modelmake.stages.onnx.opset.registry import Replacement, lowers, raises
from modelmake.stages.onnx.opset.site import END, Site, Value


@lowers(15, "Shape")
def shape_range(at: Site) -> Replacement:
    start, end = at.pop("start"), at.pop("end", END)
    return None if (start, end) == (0, END) else at[0].op("Shape").op("Slice", [start], [end])


@lowers(14, "Reshape")
def allow_zero(at: Site) -> Replacement:
    """Replace `allowzero`, which matters only for a tensor with no elements.

    In older opsets, a zero always meant "as in the input".
    """
    if not at.pop("allowzero") or _zeros_are_harmless(at):
        return None
    x, shape, after = at[0], at[1], at.output.dims
    zeros = shape.op("Equal", 0).cast(T.INT64)
    doubtful = [axis for axis, size in enumerate(after or ()) if not (isinstance(size, int) and size)]
    if len(doubtful) == 1:
        return x.op("Reshape", shape - zeros)
    # Let Reshape work out the first zero, give the others a length of 1, and broadcast those to 0.
    if after is None or not doubtful:
        earlier = zeros.op("CumSum", 0, exclusive=1)
    else:
        # Runtimes that work out shapes ahead of a run do so for only the plainest operators.
        counts = [zeros.op("Gather", axis) * (np.arange(len(after)) > axis) for axis in doubtful[:-1]]
        earlier = reduce(Value.__add__, counts)
    return x.op("Reshape", earlier.op("Equal", 0).where(shape - zeros, shape + zeros)).op("Expand", 1 - zeros)


def _zeros_are_harmless(at: Site) -> bool:
    before, after, shape = at[0].dims, at.output.dims, at[1]
    if (known := shape.constant) is not None:
        return bool(known.all())
    if before is not None and all(isinstance(size, int) and size for size in before):
        return True
    # A shape with -1 may hold no zero.
    if (concat := at.scope.producer(shape.name)) and concat.op_type == "Concat":
        parts = [Value(at, name).constant for name in concat.input]
        if any(part is not None and -1 in part for part in parts):
            return True
    return after is not None and all(
        size and (isinstance(size, int) or size in (before or [])[axis : axis + 1])
        for axis, size in enumerate(after)
    )


@lowers(13, "Squeeze", "Unsqueeze")
def axes_to_attribute(at: Site) -> Replacement:
    x, axes = at[0], at.optional(1)
    if axes is not None:
        if (known := axes.constant) is None:
            return (_squeeze if at.node.op_type == "Squeeze" else _unsqueeze)(at, x, axes)
        if known.size:
            at.set(axes=known.ravel().tolist())
        elif at.node.op_type == "Unsqueeze":
            return x
    at.set_inputs(x)
    return None


def _squeeze(at: Site, x: Value, axes: Value) -> Value:
    shape = x.op("Shape")
    dropped = chosen_axes(at, axes, x.known_rank()) | (axes.op("Size").op("Equal", 0) & shape.op("Equal", 1))
    return x.reshape(shape.op("Compress", ~dropped, axis=0))


def _unsqueeze(at: Site, x: Value, axes: Value) -> Value:
    old = (~chosen_axes(at, axes, x.known_rank() + axes.known_length())).cast(T.INT64)
    return x.reshape(at.vector(1, x.op("Shape")).op("Gather", old.op("CumSum", 0) * old))


@raises(13, "Split")
def split_to_input(at: Site) -> Replacement:
    at.set_inputs(at[0], at.pop("split") or None)
    return None


@lowers(13, "Split")
def split_to_attribute(at: Site) -> Replacement:
    x, lengths = at[0], at.optional(1)
    if lengths is not None:
        if (known := lengths.constant) is None:
            edges = at.vector(0, lengths.op("CumSum", 0))
            cuts = [edges.op("Gather", [index]) for index in range(len(at.node.output) + 1)]
            return [x.op("Slice", *cuts[i : i + 2], [at.get("axis")]) for i in range(len(at.node.output))]
        if known.size:
            at.set(split=known.tolist())
    at.set_inputs(x)
    return None


@raises(18, "Split")
def count_outputs(at: Site) -> Replacement:
    if at.optional(1) is None:
        at.set(num_outputs=len(at.node.output))
    return None


@lowers(18, "Split")
def uneven_split(at: Site) -> Replacement:
    """Replace `num_outputs`, which rounds the parts up and leaves the last one short.

    In older opsets the parts had to be equal.
    """
    count = at.pop("num_outputs")
    if count is None or at.optional(1):
        return None
    x, axis = at[0], at.get("axis")
    # A stale size does no harm here: Split refuses lengths that do not add up.
    if x.dims and isinstance(size := x.dims[axis], int):
        if size % count:
            at.set_inputs(x, np.diff(np.minimum(np.arange(count + 1) * -(-size // count), size)))
        return None
    total = x.size(axis)
    part = (total + (count - 1)) / count
    at.set_inputs(x, at.vector(*[part] * (count - 1), total - part * (count - 1)))
    return None


@raises(10, "Slice")
def bounds_to_inputs(at: Site) -> Replacement:
    at.set_inputs(at[0], at.pop("starts"), at.pop("ends"), at.pop("axes"))
    return None


@lowers(14, "Trilu")
def triangle(at: Site) -> Replacement:
    x, k = at[0], at.optional(1)
    diagonal = x.positions(-1) - x.positions(-2).op("Unsqueeze", [1])
    offset = 0 if k is None else k.op("Reshape", [1])
    outside = diagonal < offset if at.get("upper") else diagonal > offset
    return outside.where(np.array("") if x.dtype == T.STRING else 0, x)
