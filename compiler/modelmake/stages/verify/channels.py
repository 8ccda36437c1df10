"""Running statistics of each channel of an output, so that each can be judged on its own scale."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from modelmake.runtime.tensors import Array, epsilon
from modelmake.stages.verify import compare
from modelmake.stages.verify.cases import Case
from modelmake.stages.verify.channel_layouts import ENOUGH_VALUES, WHOLE, Layout, layouts_of
from modelmake.stages.verify.interface import Traits

WIDE = 32
"""From this many channels on, an output is features or classes, of which a few may well be unused."""
ALIKE = 16
"""Channels whose variation is within this factor of each other's are taken to share a scale."""
PROBABILITY_RESOLUTION = 1 / 128
"""Two steps of a probability in 8 bits."""
# A class is rare if it stays below this share of the strongest.
_RARE_CLASS = 0.05
# A feature is switched off if it stays below this share of the usual one, and below this value.
_NEGLIGIBLE_SHARE, _NEGLIGIBLE_SIZE = 1e-4, 1e-3
_NEARLY_CONSTANT = 0.01


class Channels:
    """The statistics of the channels in one layout, over all cases.

    Where an array has two rows, as `low` and `means` do, row 0 is the source's and row 1 the artifact's.
    """

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        size = layout.size
        self.count = np.zeros(size)
        self.low, self.high = np.full((2, size), np.inf), np.full((2, size), -np.inf)
        self._sums = np.zeros((2, size))
        self._squares = np.zeros((2, size))
        self._products = np.zeros(size)
        self._zeros = np.zeros(size)
        self.cases = 0
        self._cases_with_scale_jump = 0

    def add(self, actual: Array, expected: Array, counted: Array | None, *, with_moments: bool) -> None:
        """Add the values of one case. `counted` masks those that count, if not all do."""
        self.cases += 1
        if not self.layout.is_usual:
            self._cases_with_scale_jump += self.layout.has_scale_jump(expected)
        sides = [self.layout.grouped(expected), self.layout.grouped(actual)]
        where = True if counted is None else self.layout.grouped(counted)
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

    @property
    def have_own_scales(self) -> bool:
        """Whether these are taken for true channels. If not, they may be an image's rows or columns."""
        return self.layout.is_usual or 2 * self._cases_with_scale_jump > self.cases

    @property
    def ranges(self) -> Array:
        return np.asarray((self.high - self.low).clip(min=0))

    @property
    def size(self) -> Array:
        """The largest magnitude in the source."""
        return np.asarray(np.maximum(-self.low[0], self.high[0]).clip(min=0))

    @property
    def means(self) -> Array:
        return np.asarray(self._sums / self.count.clip(min=1))

    @property
    def variances(self) -> Array:
        return np.asarray((self._squares / self.count.clip(min=1) - self.means**2).clip(min=0))

    @property
    def deviations(self) -> Array:
        return np.asarray(np.sqrt(self.variances))

    @property
    def covariance(self) -> Array:
        return np.asarray(self._products / self.count.clip(min=1) - self.means.prod(0))

    @property
    def errors(self) -> Array:
        """The root mean square of the artifact's difference from the source."""
        squares = (self._squares.sum(0) - 2 * self._products) / self.count.clip(min=1)
        return np.asarray(np.sqrt(squares.clip(min=0)))

    @property
    def minority_count(self) -> Array:
        """About how many of the source's values differ from its commonest, for labels and flags.

        It is the number of values, each as far from the mean as the furthest, that would give the variance.
        """
        mean = self.means[0]
        furthest = np.maximum(self.high[0] - mean, mean - self.low[0])
        return np.asarray(self.count * self.variances[0] / np.where(furthest > 0, furthest, 1) ** 2)

    @property
    def sum_to_one(self) -> bool:
        """Whether the channels are the probabilities of classes."""
        return bool(self.layout.size > 1 and (self.low[0] >= 0).all() and abs(self.means[0].sum() - 1) < 5e-3)

    @property
    def rare_classes(self) -> Array:
        """A mask of the channels that lie between 0 and 1 as others do, and stay far below the strongest."""
        unit = (self.low[0] >= 0) & (self.high[0] <= 1) & (self.count > 0)
        strongest = self.ranges[0, unit].max() if unit.sum() > 2 else 0
        return np.asarray(unit & (self.high[0] < _RARE_CLASS * strongest))

    def varies(self, dtype: str) -> Array:
        """A mask of the channels that vary in the source by more than its rounding."""
        share, size = max(4 * epsilon(dtype), 1e-5), self.size
        varies = self.ranges[0] > share * size
        # Among constants, one that comes out small has the rounding of the others.
        if len(size) > 2 and varies.mean() < 0.5:
            varies &= self.ranges[0] > share * np.minimum(np.median(size), 1e3 * size)
        return np.asarray(varies)

    def in_use(self, dtype: str) -> Array:
        """A mask of the channels that vary in the source, less those that a sound artifact may round away.

        Those are a class that no sample has, a feature that training has switched off, and the blank margin
        of an image.
        """
        used, ranges = self.varies(dtype), self.ranges[0]
        used &= ~(self.rare_classes & (self.sum_to_one | (ranges < PROBABILITY_RESOLUTION)))
        if not self.have_own_scales:
            used &= ranges * ALIKE >= ranges.max()
        elif len(used) >= WIDE and used.any():
            usual = np.median(ranges[used])
            is_negligible = self.size < min(_NEGLIGIBLE_SHARE * usual, _NEGLIGIBLE_SIZE)
            seldom_fires = (self._zeros > self.count / 2) & (ranges < usual / 4)
            used &= ~is_negligible & (~seldom_fires | self._on_smaller_scale(used))
        return used

    def collapsed(self, dtype: str) -> Array:
        """A mask of the channels that are in use in the source, and constant in the artifact."""
        ranges, used = self.ranges, self.in_use(dtype)
        # Among many channels, a few values of one may round alike by chance.
        enough = ENOUGH_VALUES if len(used) < WIDE else 2 * ENOUGH_VALUES
        is_certain = (self.count >= enough) | (ranges[0] >= np.median(ranges[0]))
        is_certain |= self._on_smaller_scale(used)
        return np.asarray(used & is_certain & (ranges[1] <= _NEARLY_CONSTANT * ranges[0]))

    def _on_smaller_scale(self, among: Array) -> Array:
        """A mask of the channels whose range is far below the usual, as scores are beside coordinates.

        Weak features leave no such gap: their ranges run all the way up to the usual one.
        """
        ordered = np.sort(self.ranges[0, among])
        lower_half = ordered[: len(ordered) // 2 + 1]
        below_gaps = lower_half[:-1][lower_half[1:] > ALIKE * lower_half[:-1]]
        has_values = self.count - self._zeros >= ENOUGH_VALUES
        return np.asarray(among & has_values & (self.ranges[0] <= below_gaps.max(initial=0)))


class Collapse(NamedTuple):
    """A channel, or a whole output, that varies in the source and not in the artifact."""

    channels: Channels
    channel: int

    @property
    def source_range(self) -> float:
        return float(self.channels.ranges[0, self.channel])


class OutputChannels:
    """The channels of one output in each of its layouts. Means and variances need `with_moments`."""

    def __init__(self, *, with_moments: bool) -> None:
        self._with_moments = with_moments
        self.whole = Channels(WHOLE)
        self._by_layout = {WHOLE: self.whole}
        self._is_boolean = False
        self.dtype = "float32"
        """The narrowest float type that the source computes it in."""

    def __iter__(self) -> Iterator[Channels]:
        for channels in self._by_layout.values():
            # A pattern that only a few cases show is chance.
            if not channels.layout.is_interleaved or 2 * channels.cases > self.whole.cases:
                yield channels

    def add(
        self, case: Case, actual: Array, expected: Array, traits: Traits, kept: Array | None = None
    ) -> list[Channels]:
        """Add one case, and return its channels that have their own scales. `kept` masks its leading axes."""
        self._is_boolean = expected.dtype == bool
        if compare.is_inexact(expected):
            self.dtype = max(self.dtype, expected.real.dtype.name, key=epsilon)
        if expected.dtype.kind == "c":
            actual, expected = np.abs(actual), np.abs(expected)
        actual, expected = compare.widened(actual), compare.widened(expected)
        counted = compare.ordinary(actual, expected)
        if kept is not None:
            counted &= kept.reshape(kept.shape + (1,) * (expected.ndim - kept.ndim))
        mask = None if counted.all() else counted
        found = []
        for layout in layouts_of(expected, traits, case):
            if layout not in self._by_layout:
                self._by_layout[layout] = Channels(layout)
            found.append(self._by_layout[layout])
            found[-1].add(actual, expected, mask, with_moments=self._with_moments)
        return [channels for channels in found if channels.have_own_scales]

    def along(self, axis: int) -> Channels | None:
        """The channels along `axis`, if it has a fixed length."""
        found = [c for c in self if c.layout.axis == axis and not c.layout.is_interleaved]
        return found[0] if len(found) == 1 else None

    def collapses(self) -> Iterator[Collapse]:
        """Each collapse: the whole output first, and in each layout the channels that vary most."""
        # One interleaved channel says more than one of the many places that it takes.
        for channels in sorted(self, key=lambda c: c is not self.whole and not c.layout.is_interleaved):
            lost = np.flatnonzero(channels.collapsed(self.dtype))
            for index in lost[np.argsort(-channels.ranges[0, lost], kind="stable")]:
                yield Collapse(channels, int(index))

    def describe(self, collapse: Collapse, name: str) -> str:
        """The message for a collapse in this output."""
        channels, at = collapse
        what, low, high = channels.layout.name(at, name), channels.low[:, at], channels.high[:, at]
        if self._is_boolean:
            return f"{what} is always {bool(low[1])} in the artifact, and both True and False in the source"
        return (
            f"{what} is always {low[1]:z.6g} in the artifact, "
            f"and runs from {low[0]:.6g} to {high[0]:.6g} in the source"
        )
