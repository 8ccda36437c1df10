"""Formulas in the sizes of dynamic dimensions, evaluated with interval arithmetic.

A value is a pair of bounds. A condition is 1 if true and 0 if false, so (0, 1) means that it may be either.
"""

import ast
import math
import operator
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeAlias

Interval: TypeAlias = tuple[float, float]
Operation: TypeAlias = Callable[..., Interval]

# The bound is finite, since infinity times 0 is NaN.
_HUGE = 1 << 100
UNBOUNDED: Interval = (-_HUGE, _HUGE)
TRUE: Interval = (1, 1)
FALSE: Interval = (0, 0)
_LARGEST_EXPONENT = 64


@dataclass(frozen=True)
class Call:
    operation: Operation
    operands: tuple["Formula", ...]


Formula: TypeAlias = float | str | Call
"""A number, the name of a size, or an operation on formulas."""


def call(operation: Operation, *operands: Formula) -> Formula:
    """Apply `operation`. The result is a number if it does not depend on any size."""
    if operation in (equal, less) and operands[0] == operands[1]:
        return int(operation is equal)
    formula = Call(operation, operands)
    low, high = bounds(formula, {})
    return low if low == high else formula


def bounds(formula: Formula, sizes: Mapping[str, Interval]) -> Interval:
    """Bounds on the value of `formula`. A size that is not given may be any."""
    if isinstance(formula, Call):
        return formula.operation(*[bounds(operand, sizes) for operand in formula.operands])
    if isinstance(formula, str):
        return sizes.get(formula, (0, _HUGE))
    return formula, formula


def names_in(formula: Formula) -> set[str]:
    if isinstance(formula, Call):
        return {name for operand in formula.operands for name in names_in(operand)}
    return {formula} if isinstance(formula, str) else set()


def parse(text: str, names: Mapping[str, Formula]) -> Formula | None:
    """The formula of a dimension such as "past + 1", or None if it has other names or operators."""
    operations: dict[type, Operation] = {
        ast.Add: add,
        ast.Sub: subtract,
        ast.Mult: multiply,
        ast.FloorDiv: floor_divide,
    }

    def translate(node: ast.expr) -> Formula:
        if isinstance(node, ast.BinOp):
            return call(operations[type(node.op)], translate(node.left), translate(node.right))
        if isinstance(node, ast.Constant) and isinstance(node.value, int):
            return node.value
        return names[ast.unparse(node)]

    with suppress(SyntaxError, KeyError, ValueError):
        return translate(ast.parse(text, mode="eval").body)
    return None


def add(a: Interval, b: Interval) -> Interval:
    return a[0] + b[0], a[1] + b[1]


def subtract(a: Interval, b: Interval) -> Interval:
    return a[0] - b[1], a[1] - b[0]


def multiply(a: Interval, b: Interval) -> Interval:
    return _over_corners(operator.mul, a, b)


def divide(a: Interval, b: Interval) -> Interval:
    return UNBOUNDED if b[0] <= 0 <= b[1] else _over_corners(operator.truediv, a, b)


def floor_divide(a: Interval, b: Interval) -> Interval:
    return UNBOUNDED if b[0] <= 0 <= b[1] else _over_corners(operator.floordiv, a, b)


def remainder(a: Interval, b: Interval) -> Interval:
    if b[0] <= 0:
        return UNBOUNDED
    low, high = quotient = floor_divide(a, b)
    if low == high:
        return subtract(a, multiply(quotient, b))
    return 0, b[1] - 1 if isinstance(a[0] + b[1], int) else b[1]


def power(a: Interval, b: Interval) -> Interval:
    if a[0] < 0 or a[1] >= _HUGE or (a[0] == 0 and b[0] < 0) or max(-b[0], b[1]) > _LARGEST_EXPONENT:
        return UNBOUNDED
    return _over_corners(operator.pow, a, b)


def minimum(a: Interval, b: Interval) -> Interval:
    """The smaller of two values, and the `and` of two conditions."""
    return min(a[0], b[0]), min(a[1], b[1])


def maximum(a: Interval, b: Interval) -> Interval:
    """The larger of two values, and the `or` of two conditions."""
    return max(a[0], b[0]), max(a[1], b[1])


def floor(a: Interval) -> Interval:
    return math.floor(a[0]), math.floor(a[1])


def ceiling(a: Interval) -> Interval:
    return math.ceil(a[0]), math.ceil(a[1])


def truncate(a: Interval) -> Interval:
    return math.trunc(a[0]), math.trunc(a[1])


def absolute(a: Interval) -> Interval:
    return max(a[0], -a[1], 0), max(-a[0], a[1])


def less(a: Interval, b: Interval) -> Interval:
    return int(a[1] < b[0]), int(a[0] < b[1])


def equal(a: Interval, b: Interval) -> Interval:
    return int(a[0] == a[1] == b[0] == b[1]), int(a[0] <= b[1] and b[0] <= a[1])


def negate(condition: Interval) -> Interval:
    return 1 - condition[1], 1 - condition[0]


def choose(condition: Interval, a: Interval, b: Interval) -> Interval:
    if condition in (TRUE, FALSE):
        return a if condition == TRUE else b
    return min(a[0], b[0]), max(a[1], b[1])


def _over_corners(function: Callable[[float, float], float], a: Interval, b: Interval) -> Interval:
    values = [function(x, y) for x in a for y in b]
    return min(values), max(values)
