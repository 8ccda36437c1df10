"""Finds the ways in which an output's values may be grouped into channels.

Nothing says which axis holds the channels, so each one that may is followed.
"""

import math
from dataclasses import dataclass

import numpy as np

from modelmake.runtime.tensors import Array
from modelmake.stages.verify import compare
from modelmake.stages.verify.cases import Case
from modelmake.stages.verify.interface import Traits

ENOUGH_VALUES = 4
"""The fewest values that a channel is judged on. Fewer can lie close together by chance."""
_SMALLEST_IMAGE = 16
_LONGEST_ROW = 128
# Neighbouring channels are in different units if one's largest value is this far below the other's median.
_SCALE_JUMP = 8
_SAMPLED_PER_AXIS = 256


@dataclass(frozen=True)
class Layout:
    """One way to group an output's values into channels."""

    axis: int | None
    """The axis of the channels. None makes the whole output one channel."""
    size: int
    """The number of channels."""
    is_last: bool = False
    is_usual: bool = True
    """False for an axis that seldom holds channels, such as the side of an image."""
    is_interleaved: bool = False
    """The last axis is rows of `size` values laid end to end, as in `[batch, boxes * 5]`."""

    def grouped(self, array: Array) -> Array:
        """Reshape an array to three axes, of which the second is the channels."""
        if self.axis is None:
            return array.reshape(1, 1, -1)
        return array.reshape(-1, self.size, math.prod(array.shape[self.axis + 1 :]))

    def spread(self, values: Array, shape: tuple[int, ...]) -> Array:
        """A value for each channel, arranged to broadcast over an output of `shape`."""
        if self.is_interleaved:
            return np.tile(values, shape[-1] // self.size)
        return values.reshape([-1 if axis == self.axis else 1 for axis in range(len(shape))])

    def name(self, index: int, output: str) -> str:
        """How a message names one channel."""
        if self.axis is None:
            return f'output "{output}"'
        place = "last axis" if self.is_last else f"axis {self.axis}"
        if self.is_interleaved:
            place += f", read as rows of {self.size}"
        return f'channel {index} of output "{output}" ({place})'

    def has_scale_jump(self, values: Array) -> bool:
        """Whether some channel is far smaller than its neighbour, as a score is beside a coordinate."""
        groups = self.grouped(values)
        if groups.size < ENOUGH_VALUES * self.size:
            return False
        # An odd stride does not fall in step with lengths that are powers of two.
        outer, inner = (length // _SAMPLED_PER_AXIS | 1 for length in groups.shape[::2])
        sizes = compare.magnitude(groups[::outer, :, ::inner])
        largest = sizes.max((0, 2))
        # No median exceeds the largest value, so most outputs need no sorting.
        if not _far_below(largest, largest).any():
            return False
        median = np.quantile(sizes, 0.5, (0, 2), method="higher")
        has_values = np.count_nonzero(sizes, (0, 2)) >= ENOUGH_VALUES
        return bool((has_values & _far_below(largest, median)).any())


WHOLE = Layout(axis=None, size=1)


def layouts_of(values: Array, traits: Traits, case: Case) -> list[Layout]:
    """The layouts to follow for one output of the source, the whole output first."""
    shape, rank = values.shape, values.ndim
    declared = traits.shape if traits.shape and len(traits.shape) == rank else (None,) * rank
    usual = _usual_axes(shape)
    # An axis with a name follows an input's length: it is a batch or a sequence.
    axes = [axis for axis in range(1, rank) if not isinstance(declared[axis], str)]
    if rank and isinstance(declared[0], int):
        if not _may_be_batch(shape, case):
            usual.add(0)
        # Real samples may differ in scale from row to row. Seeded rows are drawn alike.
        if 0 in usual or not (case.sample or case.is_real):
            axes.insert(0, 0)
    layouts = [WHOLE]
    for axis in axes:
        if shape[axis] > 1:
            layouts.append(Layout(axis, shape[axis], is_last=axis == rank - 1, is_usual=axis in usual))
    if rank - 1 in usual and (interleaved := _interleaved(values)):
        layouts.append(interleaved)
    return layouts


def _far_below(values: Array, others: Array) -> Array:
    """A mask of the channels whose value is far below that of a neighbour in `others`."""
    around = np.concatenate([others[-1:], others, others[:1]])
    return np.asarray(values < np.maximum(around[:-2], around[2:]) / _SCALE_JUMP)


def _usual_axes(shape: tuple[int, ...]) -> set[int]:
    """The axes after the first that commonly hold channels: the second and the last, but no image's side."""
    rank = len(shape)
    axes = {1, rank - 1} - {0, -1}
    if rank == 5:
        axes.add(2)
    if rank == 4 and _is_image(shape[1], *shape[2:]):
        axes.discard(3)
    if rank == 4 and _is_image(shape[3], *shape[1:3]):
        axes.discard(1)
    return axes


def _is_image(channels: int, height: int, width: int) -> bool:
    side = min(height, width)
    return side >= _SMALLEST_IMAGE and channels < side


def _may_be_batch(shape: tuple[int, ...], case: Case) -> bool:
    """Whether the output's first axis is as long as an input's. Two plain vectors do not count."""
    inputs = [np.shape(array) for array in case.feeds.values()]
    return any(other[:1] == shape[:1] and max(len(other), len(shape)) > 1 for other in inputs)


def _interleaved(values: Array) -> Layout | None:
    """The shortest rows that the last axis can be cut into, if their columns are in different units."""
    length = values.shape[-1]
    peaks = compare.magnitude(values).reshape(-1, length).max(0)
    for size in range(2, min(length // ENOUGH_VALUES, _LONGEST_ROW) + 1):
        if length % size == 0 and Layout(axis=0, size=size).has_scale_jump(peaks):
            # Probabilities span many orders of magnitude in one unit.
            if compare.summing_axis(values) is not None:
                return None
            return Layout(values.ndim - 1, size, is_last=True, is_interleaved=True)
    return None
