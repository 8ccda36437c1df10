"""Finds sizes that meet a list of conditions, by branch and bound.

The ranges form a box. A box in which some condition is false throughout is dropped, and any other is halved.
"""

import heapq
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from modelmake.stages.verify.formulas import FALSE, TRUE, Call, Formula, bounds, minimum, names_in

Box: TypeAlias = Mapping[str, tuple[int, int]]
"""The lowest and the highest size of each dimension."""

LARGEST_SIZE = 1 << 40
"""The upper bound of a dimension that has none declared."""
_MOST_STEPS = 20_000


class Solution(NamedTuple):
    sizes: dict[str, int] | None
    is_impossible: bool = False
    """Whether it is proven that no sizes in the box meet the conditions."""


def solve(
    conditions: Sequence[Formula], box: Box, start: Mapping[str, int], *, steps: int = _MOST_STEPS
) -> Solution:
    """The sizes in `box`, as little above `start` as possible, at which all `conditions` are true.

    Sizes of 0 and 1 are the last resort, since a model is likelier to refuse them.
    """
    search = _Search([part for condition in conditions for part in _conjuncts(condition)], start)
    above_one = {name: (min(max(low, 2), high), high) for name, (low, high) in box.items()}
    if above_one != box and (solution := search.within(above_one, steps)).sizes is not None:
        return solution
    return search.within(box, steps)


def holds(condition: Formula, sizes: Mapping[str, int]) -> bool | None:
    """Whether `condition` is true at `sizes`, or None if that depends on something else."""
    low, high = bounds(condition, {name: (size, size) for name, size in sizes.items()})
    return bool(low) if low == high else None


class _Search:
    def __init__(self, conditions: Sequence[Formula], start: Mapping[str, int]) -> None:
        self._conditions = [(condition, sorted(names_in(condition))) for condition in conditions]
        self._start = start

    def within(self, box: Box, steps: int) -> Solution:
        queue = [(self._cost(self._nearest(box)), 0, box)]
        is_proven = True
        for step in range(steps):
            if not queue:
                return Solution(None, is_impossible=is_proven)
            _, _, box = heapq.heappop(queue)
            if (open_names := self._undecided(box)) is None:
                continue
            if self._is_met(nearest := self._nearest(box)):
                return Solution(nearest)
            if not open_names:
                is_proven = False
                continue
            name = max(open_names, key=lambda name: (box[name][1] + 1) / (box[name][0] + 1))
            for index, half in enumerate(_halves(*box[name]), 1):
                part = {**box, name: half}
                heapq.heappush(queue, (self._cost(self._nearest(part)), 2 * step + index, part))
        # Out of steps. Any corner that meets the conditions will do.
        corners = ({name: ends[end] for name, ends in box.items()} for _, _, box in queue for end in (0, 1))
        corner = min(filter(self._is_met, corners), key=self._cost, default=None)
        return Solution(corner and self._moved_to_start(corner))

    def _undecided(self, box: Box) -> list[str] | None:
        """The dimensions to split for the simplest undecided condition, or None if a condition is false."""
        choices = []
        for condition, names in self._conditions:
            if (value := bounds(condition, box)) == FALSE:
                return None
            if value != TRUE:
                choices.append([name for name in names if name in box and box[name][0] < box[name][1]])
        return min(filter(None, choices), key=len, default=[])

    def _moved_to_start(self, sizes: dict[str, int]) -> dict[str, int]:
        """Bisect each size that lies above the start, keeping the conditions true."""
        for name in sizes:
            too_small = self._start[name] - 1
            while sizes[name] - too_small > 1:
                middle = (sizes[name] + too_small) // 2
                if self._is_met(sizes | {name: middle}):
                    sizes[name] = middle
                else:
                    too_small = middle
        return sizes

    def _is_met(self, sizes: Mapping[str, int]) -> bool:
        return all(holds(condition, sizes) for condition, _ in self._conditions)

    def _nearest(self, box: Box) -> dict[str, int]:
        return {name: min(max(self._start[name], low), high) for name, (low, high) in box.items()}

    def _cost(self, sizes: Mapping[str, int]) -> tuple[int, int]:
        elements = math.prod(max(size, self._start[name], 1) for name, size in sizes.items())
        return elements, sum(abs(size - self._start[name]) for name, size in sizes.items())


def _halves(low: int, high: int) -> tuple[tuple[int, int], tuple[int, int]]:
    """Split at the geometric mean, since small sizes are the likelier."""
    middle = math.isqrt(max(low, 1) * high) if high > 1 else low
    return (low, middle), (middle + 1, high)


def _conjuncts(condition: Formula) -> Iterator[Formula]:
    if isinstance(condition, Call) and condition.operation is minimum:
        for operand in condition.operands:
            yield from _conjuncts(operand)
    else:
        yield condition
