"""The steps of recipes that are no standard operator. Each is a pure function of arrays."""

import hashlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from modelmake.runtime.tensors import Array

# A large matrix is worked on in pieces of about this many values, to bound the memory for temporaries.
_PIECE = 1 << 18


def scale(weight: Array, *, factor: float) -> Array:
    """A weight times a number."""
    return np.multiply(weight, factor)


def convert(weight: Array) -> Array:
    """A weight as it is. Every result is given the type and the shape that are declared for it."""
    return weight


def reciprocal(weight: Array) -> Array:
    """One over a weight."""
    return 1 / weight


def rearrange(weight: Array, *, shape: list[int], order: list[int]) -> Array:
    """A weight's elements, laid out in `shape` and with those axes permuted."""
    return weight.reshape(shape).transpose(order)


def by_channel(weight: Array, values: Array, *, operation: bytes, axis: int) -> Array:
    """numpy's `operation` on a weight, and one value or one for each position on `axis`."""
    shape = [-1 if place == axis % weight.ndim else 1 for place in range(weight.ndim)]
    result: Array = getattr(np, operation.decode())(weight, values.reshape(shape))
    return result


def sha256(weight: Array) -> Array:
    """The hexadecimal digest of a weight's bytes."""
    return np.frombuffer(hashlib.sha256(weight.ravel().view(np.uint8).data).hexdigest().encode(), np.uint8)


def run_litert(*weights: Array, model: bytes) -> tuple[Array, ...]:
    """The outputs of a TFLite model whose inputs are weights."""
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    kernels = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    interpreter = Interpreter(model_content=model, experimental_op_resolver_type=kernels)
    interpreter.allocate_tensors()
    for details, weight in zip(interpreter.get_input_details(), weights, strict=True):
        interpreter.set_tensor(details["index"], weight)
    interpreter.invoke()
    return tuple(interpreter.get_tensor(details["index"]) for details in interpreter.get_output_details())


def normalized_weight(
    weight: Array, gain: Array, variance: Array, *, epsilon: float, axis: int, groups: int
) -> Array:
    """A layer's weight with the BatchNormalization after it folded in. Its output channels are on `axis`.

    With `groups`, the first axis is parted among them, as in a ConvTranspose.
    """
    grouped: Array = _wide(weight).reshape(groups, -1, *weight.shape[1:])
    shape = [groups, *(-1 if place == axis else 1 for place in range(weight.ndim))]
    return np.multiply(grouped, _norm_factor(gain, variance, epsilon).reshape(shape))


def normalized_bias(
    bias: Array | None, gain: Array, shift: Array, mean: Array, variance: Array, *, epsilon: float
) -> Array:
    """A layer's bias with the BatchNormalization after it folded in."""
    centred = -_wide(mean) if bias is None else _wide(bias) - _wide(mean)
    return np.asarray(centred * _norm_factor(gain, variance, epsilon) + _wide(shift))


def add_low_rank(weight: Array, up: Array, down: Array, factor: Array, *, transposed: int) -> Array:
    """LoRA's `weight + factor * up @ down`. Axes past the first two are a convolution's kernel."""
    # In float64, so that the order in which a library sums does not show in the result.
    up, down = (matrix.reshape(len(matrix), -1).astype(np.float64) for matrix in (up, down))
    if transposed:
        up, down = down.T, up.T
    merged = np.array(weight.reshape(len(weight), -1))
    for rows in pieces(merged):
        merged[rows] = _wide(merged[rows]) + factor * (up[rows] @ down)
    return merged.reshape(weight.shape)


def round_to_bytes(
    weight: Array,
    *,
    signed: int,
    symmetric: int,
    axes: list[int] | None = None,
    order: list[int] | None = None,
) -> tuple[Array, Array, Array]:
    """The 8-bit integers, scales and zero points that ONNX Runtime's quantizer gives.

    Each position on `axes` has a scale of its own. `order` permutes the axes
    of the integers. That quantizer's own routine takes one channel at a time, which is slow.
    """
    pooled = tuple(axis for axis in range(weight.ndim) if axis not in (axes or ()))
    low, high = (
        np.asarray(end(pooled, keepdims=True, initial=0), np.float64) for end in (weight.min, weight.max)
    )
    least, most = (-127, 127) if signed else (0, 255)
    step = (2 * np.maximum(-low, high) if symmetric else high - low) / (most - least)
    is_flat = step < np.finfo(np.float32).tiny
    scales = np.where(is_flat, 1, step).astype(np.float32)
    zero_points = (
        np.full_like(step, 0 if signed else 128)
        if symmetric
        else np.where(is_flat, 0, np.round(least - low / np.where(is_flat, 1, step)))
    ).astype(np.float32)
    integers = np.empty(weight.shape, np.int8 if signed else np.uint8)
    steps, offsets = (np.broadcast_to(part, weight.shape) for part in (scales, zero_points))
    for rows in pieces(weight):
        integers[rows] = np.clip(np.round(weight[rows] / steps[rows]) + offsets[rows], least, most)
    return integers.transpose(order or range(weight.ndim)), scales, zero_points.astype(integers.dtype)


def round_to_blocks(
    matrix: Array, *, transposed: int, bits: int, block_size: int, symmetric: int
) -> tuple[Array, Array, Array]:
    """The packed integers, scales and zero points of MatMulNBits, for the `matrix` of `x @ matrix`."""
    from onnxruntime.capi import onnxruntime_pybind11_state as native

    by_output = matrix if transposed else matrix.T
    outputs, inputs = by_output.shape
    blocks, per_byte = -(-inputs // block_size), 8 // bits
    packed = np.zeros((outputs, blocks, block_size // per_byte), np.uint8)
    scales = np.zeros((outputs, blocks), np.float32)
    zero_points = np.zeros((outputs, -(-blocks // per_byte)), np.uint8)
    routine = getattr(native, f"quantize_matmul_{bits}bits")
    for rows in pieces(by_output):
        if inputs % (block_size * per_byte):
            piece, length = np.zeros((blocks * block_size, len(scales[rows])), np.float32), inputs
            piece[:inputs] = by_output[rows].T
        else:
            # Rows that fill their last byte of zero points can be laid end to end, which needs no transpose.
            piece = np.ascontiguousarray(by_output[rows], np.float32).reshape(-1, 1)
            length = len(piece)
        results = scales[rows], zero_points[rows]
        routine(packed[rows], piece, *results, block_size, piece.shape[1], length, symmetric)
    return packed, scales, zero_points


def _norm_factor(gain: Array, variance: Array, epsilon: float) -> Array:
    factor: Array = _wide(gain) / np.sqrt(_wide(variance) + epsilon)
    return factor


def _wide(array: Array) -> Array:
    """An array in float32 at least."""
    return array if array.itemsize >= 4 else array.astype(np.float32)


def pieces(array: Array, size: int | None = None) -> Iterator[slice]:
    """The rows of an array, in runs of about `size` values."""
    rows = max(1, (size or _PIECE) * len(array) // max(array.size, 1))
    return (slice(start, start + rows) for start in range(0, len(array), rows))


STEPS: dict[str, Callable[..., Any]] = {
    step.__name__: step
    for step in (
        add_low_rank,
        by_channel,
        convert,
        normalized_bias,
        normalized_weight,
        rearrange,
        reciprocal,
        round_to_blocks,
        round_to_bytes,
        run_litert,
        scale,
        sha256,
    )
}
WIDENING = frozenset({"round_to_blocks"})
"""The steps that cast a weight to float32 by themselves, a piece at a time."""
LIBRARIES = {"round_to_blocks": "onnxruntime", "run_litert": "ai_edge_litert"}
"""The library besides numpy that a step's results depend on."""
