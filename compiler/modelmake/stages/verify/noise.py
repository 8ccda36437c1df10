"""Tells rounding and ties from faults, by how far they alone move a result."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import numpy as np

from modelmake.core.base.errors import DamageError
from modelmake.runtime.tensors import Array, Values, epsilon
from modelmake.stages.verify import compare
from modelmake.stages.verify.interface import Runner
from modelmake.stages.verify.subject import Ranking

PAIRS = 4
"""The number of random moves. Each is made in both directions, so that it crosses any rounding edge."""
# How far values are moved, in steps of their type. Long sums round too, but only in the wide types.
_STEPS = {"float64": 8, "float32": 8, "float16": 2, "bfloat16": 2}
_MARGIN = 3.0


@dataclass(frozen=True)
class Jitter:
    """One random way to move values by a few steps of their type."""

    rng: np.random.Generator
    sign: int

    @staticmethod
    def moves(dtype: str) -> bool:
        """Whether values of this type are moved."""
        return dtype in _STEPS

    def factors(self, shape: Sequence[int], dtype: str) -> Array:
        steps = self.sign * _STEPS[dtype] * self.rng.uniform(-1, 1, shape)
        return np.asarray(1 + steps * epsilon(dtype), dtype)

    @staticmethod
    def weight_axes(shape: Sequence[int]) -> list[list[int]]:
        """The shapes of one factor for each row of a weight, and one for each column.

        Scaling by them acts as rounding does in the values before and after the weight.
        """
        return [[n if at == axis else 1 for at, n in enumerate(shape)] for axis in range(min(2, len(shape)))]


@runtime_checkable
class HasWeights(Protocol):
    """A source whose weights can be moved too."""

    def run_jittered(self, feeds: Values, jitter: Jitter) -> Values: ...


def jittered_runs(source: Runner, feeds: Values) -> Iterator[Values]:
    """The source's outputs in several runs, each of which rounds differently."""
    for seed in range(PAIRS):
        for sign in (1, -1):
            jitter = Jitter(np.random.default_rng(seed), sign)
            moved = {name: _moved(array, jitter) for name, array in feeds.items()}
            try:
                yield source.run_jittered(moved, jitter) if isinstance(source, HasWeights) else source(moved)
            except DamageError:
                raise
            except Exception as error:  # The source is any code, and refuses in its own way.
                print(f"A probe for rounding noise failed, and so excuses nothing: {error}")


def _moved(array: Array, jitter: Jitter) -> Array:
    # Whole numbers in a float input are counts, masks or indices.
    if not jitter.moves(array.dtype.name) or np.array_equal(array, np.round(array)):
        return array.copy()
    return np.asarray(array * jitter.factors(array.shape, array.dtype.name))


def furthest(runs: Sequence[Array], plain: Array) -> Array:
    """For each element, its largest distance from `plain` in any of `runs`."""
    noise = np.zeros(plain.shape)
    for other in runs:
        if other.shape == plain.shape:
            noise = np.maximum(noise, compare.distance(other, plain))
    return np.asarray(noise)


def beyond_noise(error: Array, allowed: Array, noise: Array, *, jumps: bool) -> Array:
    """A mask of the errors that are larger than `noise` can explain.

    With `jumps`, the output changes abruptly: it is an integer, or is picked by indices.
    """
    if jumps:
        # An element that the probes have flipped is on an edge, and can land anywhere.
        unsettled = noise > allowed
        unexplained = (error > allowed + _MARGIN * noise) & ~unsettled
        # A few probes cannot flip every such element. The more they flip, the more they have left unflipped.
        likely_unflipped = unsettled.sum() * max(1 / 50, unsettled.mean() / 5)
        return np.asarray(unexplained & (unexplained.sum() > likely_unflipped))
    finite = np.where(np.isfinite(noise), noise, 0)
    # A few probes can leave one element nearly still by chance, so each gets at least the typical noise
    # of the output, and of its channel.
    steady, relative = finite, finite / allowed
    for axis in {None, 1, noise.ndim - 1} if noise.ndim > 1 else {None}:
        others = tuple(other for other in range(noise.ndim) if other != axis)
        steady = np.maximum(steady, 2 * np.median(relative, others or None, keepdims=True) * allowed)
    return np.asarray((error > allowed + _MARGIN * steady) & ~(np.isinf(error) & np.isinf(noise)))


def beyond_ties(expected: Array, ranking: Ranking, precision: str | None) -> Array:
    """A mask of the source's indices that pick another score than the artifact's, or repeat an index."""
    scores, indices, axis = ranking
    theirs = expected.reshape(indices.shape).astype(np.int64)
    valid = (theirs >= 0) & (theirs < scores.shape[axis])
    ours, picked = (np.take_along_axis(scores, at, axis) for at in (indices, np.where(valid, theirs, 0)))
    allowed = _tie_width(scores, axis, precision) if compare.is_inexact(scores) else np.zeros(scores.shape)
    # The two scores may both be off, in opposite directions.
    apart = compare.distance(picked, ours) > 2 * np.take_along_axis(allowed, indices, axis)
    repeated = (np.diff(np.sort(theirs, axis), axis=axis) == 0).any(axis, keepdims=True)
    return np.asarray((theirs != indices) & (apart | repeated | ~valid)).reshape(expected.shape)


def _tie_width(scores: Array, axis: int, precision: str | None) -> Array:
    """The tolerance of each score. An offset that all of a row share does not widen it."""
    rounding = compare.rounding(scores, precision)
    with np.errstate(invalid="ignore", over="ignore"):
        spread = np.ptp(compare.widened(scores), axis, keepdims=True)
    within_row = rounding.of_range * spread + rounding.steps * compare.magnitude(scores)
    return np.asarray(np.fmin(compare.Tolerance().allowed(scores, precision), within_row))
