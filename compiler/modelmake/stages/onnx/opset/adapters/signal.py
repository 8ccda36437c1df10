"""Fourier transforms."""

from math import tau

from onnx import TensorProto as T

from modelmake.stages.onnx.opset.registry import Replacement, lowers, raises
from modelmake.stages.onnx.opset.schemas import Blocked
from modelmake.stages.onnx.opset.site import Site, Value


@raises(20, "DFT")
def axis_to_input(at: Site) -> Replacement:
    at.node.input[:] = [*[*at.node.input, ""][:2], at.literal(at.pop("axis")).name]
    return None


@lowers(20, "DFT")
def axis_to_attribute(at: Site) -> Replacement:
    axis = at.optional(2)
    known = -2 if axis is None else axis.constant
    if known is None:
        raise Blocked("its axis is known only at run time, which needs opset 20")
    at.set(axis=int(known))
    at.set_inputs(at[0], at.optional(1))
    return None


@lowers(17, "DFT")
def by_matrix(at: Site) -> Replacement:
    """A product with the matrix of the transform, whose size is the square of the length."""
    x, length, inverse, onesided = at[0], at.optional(1), at.get("inverse"), at.get("onesided")
    if inverse and onesided:
        raise Blocked("it is an inverse transform of half a spectrum, which needs opset 17")
    rank = x.known_rank()
    order = list(range(rank))
    axis = at.get("axis") % rank
    order[axis], order[-2] = order[-2], order[axis]
    x = x.op("Transpose", perm=order)
    n = length.cast(T.INT64).op("Squeeze") if length else x.size(-2)
    x = x.op("Slice", [0], at.vector(n), [-2])

    # The product is reduced to one turn as an integer, so that the angles of a long signal stay exact.
    turns = at.op("Range", 0, n / 2 + 1 if onesided else n, 1).op("Unsqueeze", [1]) * x.positions(-2) % n
    angles = turns.cast(T.DOUBLE) * (tau if inverse else -tau) / n.cast(T.DOUBLE)
    cosines, sines = (angles.op(function).cast_like(x) for function in ("Cos", "Sin"))
    pairs = _complex(at, x, rank)
    y = cosines.op("MatMul", pairs) + sines.op("MatMul", pairs.op("Gather", [1, 0], axis=-1) * [-1, 1])
    return (y / n.cast_like(y) if inverse else y).op("Transpose", perm=order)


def _complex(at: Site, x: Value, rank: int) -> Value:
    """Give `x` an imaginary part of zero, unless it has one."""
    return x.op("Pad", at.vector(*[0] * (2 * rank - 1), 2 - x.size(-1)))


@lowers(17, "STFT")
def by_frames(at: Site) -> Replacement:
    signal, step, window, length = at[0], at[1], at.optional(2), at.optional(3)
    if signal.known_rank() == 2:
        signal = signal.op("Unsqueeze", [2])
    n = length.cast(T.INT64).op("Squeeze") if length else window.size(0) if window else signal.size(1)
    starts = at.op("Range", 0, signal.size(1) - n + 1, step.cast(T.INT64).op("Squeeze"))
    frames = signal.op("Gather", starts.op("Unsqueeze", [1]) + at.op("Range", 0, n, 1), axis=1)
    frames = frames * window.op("Unsqueeze", [1]) if window else frames
    return frames.op("DFT", onesided=at.get("onesided"))
