"""Guards, and the sizes at which they fail.

A guard is a condition on sizes that held at the example, and that a trace relies on. If it is an `if` of
the model, the export is wrong where it fails.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, product
from typing import Any, TypeAlias

import sympy

from modelmake.stages.export.signature import Dynamic
from modelmake.stages.export.wording import Line

Point: TypeAlias = Mapping[str, int]
"""A size for each dynamic dimension."""

# Torch's own guards, on strides, slices and 32-bit indices, say little of a model beyond this size.
_FURTHEST_OF_TORCH = 8200
_FURTHEST = 1 << 40
_NEAR = 64
_MOST_SETTINGS = 64


@dataclass(frozen=True)
class Guard:
    condition: Any
    """A sympy expression whose symbols are named as the dimensions."""
    line: Line | None
    is_branch: bool
    """The model's own code asked for it, as an `if` does, and not one of torch's operators."""

    @cached_property
    def names(self) -> frozenset[str]:
        return frozenset(symbol.name for symbol in self.condition.free_symbols)

    def holds(self, point: Point) -> bool:
        return bool(_value(self.condition, point))


def breaking_point(
    guard: Guard, start: Point, others: Sequence[Guard], ranges: Mapping[str, Dynamic]
) -> Point | None:
    """The cheapest sizes within `ranges` at which `guard` fails, and as few of the `others` as can be."""
    furthest = _FURTHEST if guard.is_branch else _FURTHEST_OF_TORCH
    bounds = {}
    for name in sorted(guard.names):
        low, high = ranges[name].low, ranges[name].high
        bounds[name] = (1 if low is None else low, max(min(high or furthest, furthest), start[name]))
    found: list[Point] = []
    for setting in _settings(start, bounds) if guard.is_branch else [start]:
        for name in bounds:
            points = ({**setting, name: size} for size in _sizes(guard, setting, name, *bounds[name]))
            found += islice((point for point in points if not guard.holds(point)), 2)

    def cost(point: Point) -> tuple[int, ...]:
        broken = sum(not other.holds(point) for other in others)
        moved = sum(point[name] != start[name] for name in bounds)
        # The smallest sizes are checked anyway, and a model is likelier to refuse them.
        smallest = sum(point[name] < 2 for name in bounds)
        return broken, smallest, math.prod(max(size, start[name]) for name, size in point.items()), moved

    return min(found, key=cost, default=None)


def _settings(start: Point, bounds: Mapping[str, tuple[int, int]]) -> Iterator[Point]:
    """`start`, and for a guard on several dimensions, the points from which one alone may break it."""
    choices = [
        dict.fromkeys(n for n in (start[name], high, low, 64, 1024) if low <= n <= high and n < _FURTHEST)
        for name, (low, high) in bounds.items()
    ]
    for sizes in islice(product(*choices), _MOST_SETTINGS if len(bounds) > 1 else 1):
        yield {**start, **dict(zip(bounds, sizes, strict=True))}


def _sizes(guard: Guard, point: Point, name: str, low: int, high: int) -> list[int]:
    """Sizes of one dimension where the guard may change, nearest first."""
    size = point[name]
    turns = [abs(int(number)) for number in guard.condition.atoms(sympy.Integer)]
    for relation in guard.condition.atoms(sympy.core.relational.Relational):

        def side(other: int, gap: Any = relation.lhs - relation.rhs) -> Any:
            value = _value(gap, {**point, name: other})
            return None if value is None else sympy.sign(value)

        turns += (_turn(side, size, end) for end in (low, high))
    sizes = {turn + step for turn in turns for step in (-1, 0, 1)}
    if guard.is_branch or isinstance(guard.condition, sympy.Eq | sympy.Ne):
        sizes.update(range(size - _NEAR, size + _NEAR + 1) if guard.is_branch else (size - 1, size + 1))
    return sorted((n for n in sizes if low <= n <= high), key=lambda n: (abs(n - size), -n))


def _turn(side: Callable[[int], Any], start: int, end: int) -> int:
    """By bisection, the first size from `start` towards `end` that is on another side."""
    first = side(start)
    if side(end) == first:
        return start
    while abs(end - start) > 1:
        middle = (start + end) // 2
        start, end = (middle, end) if side(middle) == first else (start, middle)
    return end


def _value(expression: Any, point: Point) -> Any:
    """None where it is undefined."""
    try:
        return expression.xreplace({s: sympy.Integer(point[s.name]) for s in expression.free_symbols})
    except (ZeroDivisionError, AssertionError, TypeError):
        return None
