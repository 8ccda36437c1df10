"""Running statistics of each channel of an output, so that each can be judged on its own scale.

Nothing says which axis holds the channels, so each one that may is followed. The output as a whole counts
as one more channel.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from modelmake.runtime.model import Array, epsilon
from modelmake.stages.verify import compare
from modelmake.stages.verify.subject import Traits

ENOUGH_VALUES = 4
"""Fewer can lie close together by chance."""
WIDE = 32
"""From this many channels on, an output is features or classes, of which a few may well be unused."""
_UNUSED_FEATURE = 1e-4
_UNUSED_CLASS = 0.05
_SMALLEST_IMAGE = 16
_NEARLY_CONSTANT = 0.01


class Channels:
    """The channels along one axis. In `low` and `high`, row 0 is the source's and row 1 the artifact's."""

    def __init__(self, axis: int | None, size: int, is_last: bool) -> None:
        self.axis = axis
        self._is_last = is_last
        self.count = np.zeros(size)
        self.low, self.high = np.full((2, size), np.inf), np.full((2, size), -np.inf)
        self._sums = np.zeros((2, size))
        self._squares = np.zeros((2, size))
        self._products = np.zeros(size)
        self._zeros = np.zeros(size)

    def add(self, actual: Array, expected: Array, counted: Array | None, *, with_moments: bool) -> None:
        sides = [self.grouped(expected), self.grouped(actual)]
        where = True if counted is None else self.grouped(counted)
        self.count += expected.size // len(self.count) if counted is None else np.sum(where, (0, 2))
        for row, side in enumerate(sides):
            self.low[row] = np.fmin(self.low[row], side.min((0, 2), initial=np.inf, where=where))
            self.high[row] = np.fmax(self.high[row], side.max((0, 2), initial=-np.inf, where=where))
        if with_moments:
            self._zeros += np.sum(sides[0] == 0, (0, 2), where=where)
            if counted is not None:
                sides = [np.where(where, side, 0) for side in sides]
            self._sums += [side.sum((0, 2), np.float64) for side in sides]
            self._squares += [np.einsum("icj,icj->c", side, side, dtype=np.float64) for side in sides]
            self._products += np.einsum("icj,icj->c", *sides, dtype=np.float64)

    def grouped(self, array: Array) -> Array:
        """`array` with three axes, of which the second is the channels."""
        if self.axis is None:
            return array.reshape(1, 1, -1)
        return array.reshape(int(np.prod(array.shape[: self.axis])), len(self.count), -1)

    def spread(self, values: Array, rank: int) -> Array:
        """A value for each channel, in a shape that broadcasts over an output of that rank."""
        return values.reshape([-1 if axis == self.axis else 1 for axis in range(rank)])

    def name(self, index: int, output: str) -> str:
        if self.axis is None:
            return f'output "{output}"'
        return (
            f'channel {index} of output "{output}" ({"last axis" if self._is_last else f"axis {self.axis}"})'
        )

    @property
    def ranges(self) -> Array:
        return np.asarray((self.high - self.low).clip(min=0))

    @property
    def size(self) -> Array:
        """The largest magnitude in the source."""
        return np.asarray(np.maximum(-self.low[0], self.high[0]).clip(min=0))

    def varies(self, dtype: str) -> Array:
        """Which channels vary in the source by more than its rounding."""
        share, size = max(4 * epsilon(dtype), 1e-5), self.size
        varies = self.ranges[0] > share * size
        # Among constants, one that comes out small has the rounding of the others.
        if len(size) > 2 and varies.mean() < 0.5:
            varies &= self.ranges[0] > share * np.minimum(np.median(size), 1e3 * size)
        return np.asarray(varies)

    def in_use(self, dtype: str) -> Array:
        """Which channels vary in the source, and are not one of many that stays near zero.

        A class that no sample has, or a feature that training has switched off, may round to zero.
        """
        used, ranges = self.varies(dtype), self.ranges[0]
        unit = (self.low[0] >= 0) & (self.high[0] <= 1) & (self.count > 0)
        if unit.sum() > 2:
            used &= ~unit | (self.high[0] >= _UNUSED_CLASS * ranges[unit].max())
        if len(used) >= WIDE and used.any():
            usual = np.median(ranges[used])
            used &= self.size >= _UNUSED_FEATURE * usual
            used &= (self._zeros <= self.count / 2) | (ranges >= usual / 4)
        return used

    def collapsed(self, dtype: str) -> Array:
        """Which channels are in use in the source, and constant in the artifact."""
        ranges = self.ranges
        lost = self.in_use(dtype) & (ranges[1] <= _NEARLY_CONSTANT * ranges[0])
        # Among many channels, a few values of one may round alike by chance.
        enough = ENOUGH_VALUES * (1 if len(lost) < WIDE else 2)
        return np.asarray(lost & ((self.count >= enough) | (ranges[0] >= np.median(ranges[0]))))

    @property
    def means(self) -> Array:
        return np.asarray(self._sums / self.count.clip(min=1))

    @property
    def variances(self) -> Array:
        return np.asarray((self._squares / self.count.clip(min=1) - self.means**2).clip(min=0))

    @property
    def covariance(self) -> Array:
        return np.asarray(self._products / self.count.clip(min=1) - self.means.prod(0))

    @property
    def weight(self) -> Array:
        """How many values make up the source's variance, if each were as far out as the furthest."""
        mean = self.means[0]
        furthest = np.maximum(self.high[0] - mean, mean - self.low[0])
        return np.asarray(self.count * self.variances[0] / np.where(furthest > 0, furthest, 1) ** 2)


@dataclass(frozen=True)
class Collapse:
    """A channel, or a whole output, that varies in the source and not in the artifact."""

    channels: Channels
    index: int

    def describe(self, output: str) -> str:
        low, high, at = self.channels.low, self.channels.high, self.index
        return (
            f"{self.channels.name(at, output)} is always {low[1, at]:.6g} in the artifact, "
            f"and runs from {low[0, at]:.6g} to {high[0, at]:.6g} in the source"
        )


class OutputChannels:
    """All the channels of one output, over all cases. Means and variances need `with_moments`."""

    def __init__(self, *, with_moments: bool) -> None:
        self._with_moments = with_moments
        self.whole = Channels(None, 1, is_last=False)
        self._by_axis: dict[tuple[int, int], Channels] = {}
        self.dtype = "float32"
        """The narrowest float type that the source computes it in."""

    def __iter__(self) -> Iterator[Channels]:
        yield self.whole
        yield from self._by_axis.values()

    def add(
        self, actual: Array, expected: Array, traits: Traits, kept: Array | None = None
    ) -> list[Channels]:
        """Take note of one case, and return the channels that it has. `kept` masks its leading axes."""
        if compare.is_inexact(expected):
            self.dtype = max(self.dtype, expected.real.dtype.name, key=epsilon)
        if expected.dtype.kind == "c":
            actual, expected = np.abs(actual), np.abs(expected)
        actual, expected = compare.widened(actual), compare.widened(expected)
        counted = compare.ordinary(actual, expected)
        if kept is not None:
            counted &= kept.reshape(kept.shape + (1,) * (expected.ndim - kept.ndim))
        found = [self.whole]
        for axis in _channel_axes(expected.shape, traits):
            if (key := (axis, expected.shape[axis])) not in self._by_axis:
                self._by_axis[key] = Channels(*key, is_last=axis == expected.ndim - 1)
            found.append(self._by_axis[key])
        for channels in found:
            channels.add(
                actual, expected, None if counted.all() else counted, with_moments=self._with_moments
            )
        return found

    def collapses(self) -> Iterator[Collapse]:
        """The whole output first, and then the channels that vary most."""
        for channels in self:
            lost = np.flatnonzero(channels.collapsed(self.dtype))
            for index in lost[np.argsort(-channels.ranges[0, lost], kind="stable")]:
                yield Collapse(channels, int(index))


def _channel_axes(shape: tuple[int, ...], traits: Traits) -> list[int]:
    """The axes that may hold channels: not a batch, a sequence, or the sides of what is plainly an image."""
    rank = len(shape)
    declared = traits.shape if traits.shape and len(traits.shape) == rank else (None,) * rank
    axes = {1, rank - 1} - {0}
    if rank == 5:
        axes.add(2)
    if rank and isinstance(declared[0], int):
        axes.add(0)
    if rank == 4 and _is_image(shape[1], *shape[2:]):
        axes.discard(3)
    if rank == 4 and _is_image(shape[3], *shape[1:3]):
        axes.discard(1)
    return sorted(a for a in axes if 0 <= a < rank and shape[a] > 1 and not isinstance(declared[a], str))


def _is_image(channels: int, height: int, width: int) -> bool:
    side = min(height, width)
    return side >= _SMALLEST_IMAGE and channels < side
