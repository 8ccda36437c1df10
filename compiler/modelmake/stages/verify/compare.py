"""Measures how far one output of an artifact is from the source's, and how far it may be."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from modelmake.runtime.tensors import Array, epsilon, is_float
from modelmake.stages.verify.interface import Traits


class Rounding(NamedTuple):
    """Bounds that the rounding error of a deep network stays well below, in one float type."""

    of_size: float
    """The bound as a share of the size of the values."""
    of_range: float
    """The bound as a share of the range that one channel's values cover."""
    steps: float
    """The bound for a value that hardly varies, as a share of it: a few steps of the type."""


_ROUNDING = {
    "float64": Rounding(1e-6, 1e-3, 1e-12),
    "float32": Rounding(1e-4, 2e-2, 8 * epsilon("float32")),
    "float16": Rounding(4e-3, 0.1, 2 * epsilon("float16")),
    "bfloat16": Rounding(3e-2, 0.25, 2 * epsilon("bfloat16")),
}
_COARSEST = Rounding(0.125, 0.5, 0.125)
# Masks are filled with -1e4 or less, and such values say nothing of the size of the others.
_FILL_FROM = 5e3
_SCALE_SAMPLE = 1 << 16
_LARGEST_LOGIT = 16.0
_SQUASHING = ("Softmax", "Sigmoid")


@dataclass(frozen=True)
class Tolerance:
    """The user's tolerance. `atol` alone is an absolute bound; `rtol` alone scales the default atol too."""

    atol: float | None = None
    rtol: float | None = None

    @property
    def is_default(self) -> bool:
        return self.atol is None and self.rtol is None

    def allowed(self, expected: Array, precision: str | None) -> Array:
        """The error that each element may have, on the scale of the whole output."""
        size = magnitude(expected)
        if self.atol is not None:
            return np.asarray(self.atol + (self.rtol or 0) * size)
        if self.rtol is not None:
            return np.asarray(self.rtol * (size + scale(size)))
        # In place, since a language model's logits take many megabytes.
        size += scale(size)
        size *= rounding(expected, precision).of_size
        size += smallest_step(expected, precision)
        return size


def rounding(expected: Array, precision: str | None) -> Rounding:
    """The rounding bounds of the narrower of the output's own type and `precision`."""
    dtype = expected.real.dtype.name
    return max(_ROUNDING.get(name, _COARSEST) for name in (dtype, precision or dtype))


def smallest_step(expected: Array, precision: str | None) -> float:
    """The least error that is always allowed. Below 6e-5, float16 has a fixed step."""
    return 2.0**-23 if "float16" in (expected.real.dtype.name, precision) else 2.0**-126


def allowed_in_probabilities(expected: Array, traits: Traits) -> Array | None:
    """The errors in probabilities that the default tolerance on their logits allows.

    None for other values.
    """
    if not (is_float(expected.dtype) and expected.size):
        return None
    chance = widened(expected)
    is_squashed = traits.last_operator in _SQUASHING and chance.min() >= 0 and chance.max() <= 1
    if not is_squashed and summing_axis(chance) is None:
        return None
    with np.errstate(divide="ignore"):
        logits = np.abs(np.log(chance) - np.log1p(-chance)).clip(max=_LARGEST_LOGIT)
    share = rounding(expected, traits.precision).of_size
    return np.asarray(chance * (1 - chance) * share * (logits + scale(logits)))


def summing_axis(values: Array) -> int | None:
    """The axis, last or second, along which `values` are probabilities that sum to 1."""
    if not (values.ndim and values.size and values.min() >= 0 and values.max() <= 1):
        return None
    axes = (axis for axis in (values.ndim - 1, 1) if axis < values.ndim and values.shape[axis] > 1)
    return next((axis for axis in axes if np.allclose(values.sum(axis, np.float64), 1, atol=5e-3)), None)


def is_inexact(array: Array) -> bool:
    return is_float(array.dtype) or array.dtype.kind == "c"


def widened(array: Array) -> Array:
    """Cast an array to a type that numpy computes in, and where a difference does not wrap around."""
    if array.dtype.kind == "c" or array.dtype in (np.float32, np.float64):
        return array
    return array.astype(np.float32 if is_float(array.dtype) else np.float64)


def magnitude(array: Array) -> Array:
    """Absolute values, with 0 for NaN and infinity."""
    return np.asarray(np.nan_to_num(np.asarray(np.abs(widened(array))), copy=False, nan=0, posinf=0))


def scale(sizes: Array) -> float:
    """The size of an output's ordinary values. A few large ones must not hide errors in the rest."""
    values = sizes[sizes > 0]
    if not values.size:
        return 0.0
    peak = float(values.max())
    if peak >= _FILL_FROM:
        ordinary, fills = values[values < _FILL_FROM], values[values >= _FILL_FROM]
        if ordinary.size and fills.min() > 30 * ordinary.max():
            values, peak = ordinary, float(ordinary.max())
    # An odd stride does not fall in step with rows whose length is a power of two.
    quartile = float(np.quantile(values[:: values.size // _SCALE_SAMPLE | 1], 0.25))
    return min(peak, max(16 * quartile, peak / 100))


def distance(actual: Array, expected: Array) -> Array:
    """Each element's error. It is 0 between NaNs or equal infinities, and infinite if only one is such."""
    if not is_inexact(expected):
        return np.asarray(actual != expected, np.float32)
    actual, expected = widened(actual), widened(expected)
    with np.errstate(invalid="ignore", over="ignore"):
        error = np.asarray(np.abs(actual - expected))
    if (undefined := np.isnan(error)).any():
        same = (actual == expected) | (np.isnan(actual) & np.isnan(expected))
        error[undefined] = np.where(same, 0, np.inf)[undefined]
    return error


def ordinary(actual: Array, expected: Array) -> Array:
    """A mask of the source's finite numbers, less those that are an attention mask's fill on both sides."""
    counted = np.asarray(np.isfinite(expected))
    if (low := expected <= -_FILL_FROM).any():
        rest = np.abs(expected[counted & ~low])
        if rest.size and 30 * rest.max() < _FILL_FROM:
            counted &= ~(low & (actual <= -_FILL_FROM))
    return counted


def cosine(actual: Array, expected: Array) -> float:
    """The cosine similarity over the `ordinary` elements. It is 0 if the artifact's are not finite."""
    ours, theirs = (np.asarray(array, np.float64).ravel() for array in (actual, expected))
    if not (counted := ordinary(ours, theirs)).all():
        ours, theirs = ours[counted], theirs[counted]
    if not np.isfinite(ours).all():
        return 0.0
    # `@` would wake BLAS's threads, which takes longer than the sum while other checks are running.
    dot = partial(np.einsum, "i,i")
    norms = float(np.sqrt(dot(ours, ours)) * np.sqrt(dot(theirs, theirs)))
    return min(float(dot(ours, theirs)) / norms, 1.0) if norms else float(np.array_equal(ours, theirs))


def rounded(number: float, digits: int = 2) -> float:
    return float(f"{number:.{digits}g}")


def floored(number: float, decimals: int) -> float:
    """Round a figure down, so that it does not seem to meet a bound that it misses."""
    return float(np.floor(round(number * 10**decimals, 3)) / 10**decimals) + 0.0  # Never -0.0.
