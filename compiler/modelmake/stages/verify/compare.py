"""Compares one output of an artifact with the source's, and tells rounding from a fault."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from modelmake.runtime.model import Array, is_float

# Relative to an element plus the output's scale. Each is well above what a deep network's rounding
# comes to, and an ill-conditioned model gets more from `beyond_noise`.
_RELATIVE = {"float64": 1e-6, "float32": 1e-4, "float16": 4e-3, "bfloat16": 3e-2}
_COARSEST = 0.125
# Masks are filled with -1e4 or less, and such values say nothing of the size of the others.
_FILL_FROM = 5e3
_SCALE_SAMPLE = 1 << 16
_NOISE_MARGIN = 3.0


@dataclass(frozen=True)
class Tolerance:
    """As the user set it. `atol` alone is an absolute bound; `rtol` alone scales the default atol too."""

    atol: float | None = None
    rtol: float | None = None

    @property
    def is_default(self) -> bool:
        return self.atol is None and self.rtol is None

    def allowed(self, expected: Array, precision: str | None) -> Array:
        """The error that each element may have."""
        magnitude = np.nan_to_num(np.abs(widened(expected)), nan=0, posinf=0)
        if self.atol is not None:
            return np.asarray(self.atol + (self.rtol or 0) * magnitude)
        if self.rtol is not None:
            return np.asarray(self.rtol * (magnitude + scale(magnitude)))
        dtype = expected.real.dtype.name
        relative = max(_RELATIVE.get(name, _COARSEST) for name in (dtype, precision or dtype))
        # Below 6e-5, float16 has a fixed step.
        step = 2.0**-23 if "float16" in (dtype, precision) else 2.0**-126
        return np.asarray(relative * (magnitude + scale(magnitude)) + step)


def is_inexact(array: Array) -> bool:
    return is_float(array.dtype) or array.dtype.kind == "c"


def widened(array: Array) -> Array:
    """In a type that numpy computes in, and where a difference does not wrap around."""
    if array.dtype.kind == "c" or array.dtype in (np.float32, np.float64):
        return array
    return array.astype(np.float32 if is_float(array.dtype) else np.float64)


def scale(magnitude: Array) -> float:
    """The size of an output's ordinary values. A few large ones must not hide errors in the rest."""
    values = magnitude[magnitude > 0]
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


def beyond_noise(
    actual: Array, error: Array, allowed: Array, jittered: Sequence[Array], *, jumps: bool
) -> Array:
    """Which errors are larger than what rounding alone does to the artifact's own result.

    With `jumps`, a float output is picked by indices, and so changes as abruptly as an integer.
    """
    noise = np.zeros(actual.shape)
    for other in jittered:
        if other.shape == actual.shape:
            noise = np.maximum(noise, distance(other, actual))
    if jumps or not is_inexact(actual):
        # An element that jumps can land anywhere. A few probes cannot flip every one that is on an edge.
        unsettled = noise > allowed
        unexplained = (error > allowed + _NOISE_MARGIN * noise) & ~unsettled
        return np.asarray(unexplained & (unexplained.sum() > unsettled.sum() / 50))
    finite = np.where(np.isfinite(noise), noise, 0)
    # A few probes can leave one element nearly still by chance, so each gets at least the typical noise.
    steady = np.maximum(finite, 2 * np.median(finite / allowed) * allowed)
    return np.asarray((error > allowed + _NOISE_MARGIN * steady) & ~(np.isinf(error) & np.isinf(noise)))


def beyond_ties(expected: Array, ranking: tuple[Array, Array, int], precision: str | None) -> Array:
    """Where the source's indices pick another score than the artifact's, or repeat one index."""
    scores, indices, axis = ranking
    theirs = expected.reshape(indices.shape).astype(np.int64)
    valid = (theirs >= 0) & (theirs < scores.shape[axis])
    ours, picked = (np.take_along_axis(scores, at, axis) for at in (indices, np.where(valid, theirs, 0)))
    allowed = Tolerance().allowed(scores, precision) if is_inexact(scores) else np.zeros(scores.shape)
    # Each of the two scores may be off, in opposite directions.
    apart = distance(picked, ours) > 2 * np.take_along_axis(allowed, indices, axis)
    repeated = (np.diff(np.sort(theirs, axis), axis=axis) == 0).any(axis, keepdims=True)
    return np.asarray((theirs != indices) & (apart | repeated | ~valid)).reshape(expected.shape)


def cosine(actual: Array, expected: Array) -> float:
    """Over the elements that the source gives as ordinary numbers. It is 0 if the artifact does not."""
    ours, theirs = (np.asarray(array, np.float64).ravel() for array in (actual, expected))
    counted = np.isfinite(theirs) & ~((theirs <= -_FILL_FROM) & (ours <= -_FILL_FROM) & _has_fills(theirs))
    ours, theirs = ours[counted], theirs[counted]
    if not np.isfinite(ours).all():
        return 0.0
    norms = float(np.linalg.norm(ours) * np.linalg.norm(theirs))
    return min(float(ours @ theirs) / norms, 1.0) if norms else float(np.array_equal(ours, theirs))


def _has_fills(values: Array) -> bool:
    rest = np.abs(values[np.isfinite(values) & (values > -_FILL_FROM)])
    return bool(rest.size and 30 * rest.max() < _FILL_FROM)


def rounded(number: float, digits: int = 2) -> float:
    return float(f"{number:.{digits}g}")
