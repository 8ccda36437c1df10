"""Guards, and the sizes at which they fail.

A guard is a condition on sizes that held at the example, and that a trace relies on. If it comes from an
`if` of the model, the export is wrong at the sizes where it fails.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from typing import Any, TypeAlias

import sympy

from modelmake.stages.torch.messages import Line
from modelmake.stages.torch.signature import Dynamic
from modelmake.stages.verify import formulas
from modelmake.stages.verify.formulas import Formula, Interval, Operation, call
from modelmake.stages.verify.solver import LARGEST_SIZE, solve

Point: TypeAlias = Mapping[str, int]
"""A size for each dynamic dimension."""

# Torch's own guards, on strides, slices and 32-bit indices, are many, and say little of a model beyond this.
_LARGEST_FOR_OPERATORS = 8200
_STEPS_FOR_OPERATORS = 200

# By the name of the class in sympy or in torch.
_UNARY: dict[str, Operation] = {
    **dict.fromkeys(("floor", "FloorToInt"), formulas.floor),
    **dict.fromkeys(("ceiling", "CeilToInt"), formulas.ceiling),
    **dict.fromkeys(("TruncToInt", "TruncToFloat"), formulas.truncate),
    "Abs": formulas.absolute,
    "Not": formulas.negate,
}
_BINARY: dict[str, Operation] = {
    "Add": formulas.add,
    "Mul": formulas.multiply,
    **dict.fromkeys(("IntTrueDiv", "FloatTrueDiv"), formulas.divide),
    **dict.fromkeys(("FloorDiv", "CleanDiv"), formulas.floor_divide),
    **dict.fromkeys(("Mod", "PythonMod"), formulas.remainder),
    **dict.fromkeys(("Pow", "PowByNatural", "FloatPow"), formulas.power),
    **dict.fromkeys(("Min", "And"), formulas.minimum),
    **dict.fromkeys(("Max", "Or"), formulas.maximum),
    "Equality": formulas.equal,
    "StrictLessThan": formulas.less,
}


@dataclass(frozen=True)
class Guard:
    condition: Any
    """A sympy expression whose symbols are named as the dimensions."""
    line: Line | None
    is_branch: bool
    """Whether the guard comes from the model's own code, such as an `if`, and not from a torch operator."""

    @cached_property
    def names(self) -> frozenset[str]:
        return frozenset(symbol.name for symbol in self.condition.free_symbols)

    def holds(self, point: Point) -> bool:
        """Whether the condition is true at `point`. Where it is undefined, it is not."""
        sizes = {symbol: sympy.Integer(point[symbol.name]) for symbol in self.condition.free_symbols}
        try:
            return bool(self.condition.xreplace(sizes))
        except (ZeroDivisionError, AssertionError, TypeError):
            return False


def breaking_point(
    guard: Guard, start: Point, earlier: Sequence[Guard], ranges: Mapping[str, Dynamic]
) -> Point | None:
    """The cheapest sizes within `ranges` at which `guard` fails, while the `earlier` guards still hold."""
    largest = LARGEST_SIZE if guard.is_branch else _LARGEST_FOR_OPERATORS
    box = {name: (size, size) for name, size in start.items()}
    for name in guard.names.union(*(other.names for other in earlier)):
        low, high = ranges[name].low, ranges[name].high
        box[name] = (1 if low is None else low, max(min(high or largest, largest), start[name]))
    conditions = [_formula(~guard.condition), *(_formula(other.condition) for other in earlier)]
    if guard.is_branch:
        return solve(conditions, box, start).sizes

    # One dimension at a time, which keeps the inputs small.
    fixed = {name: (size, size) for name, size in start.items()}
    boxes = (fixed | {name: box[name]} for name in sorted(guard.names))
    points = [solve(conditions, one, start, steps=_STEPS_FOR_OPERATORS).sizes for one in boxes]

    def cost(point: Point) -> tuple[bool, float]:
        return min(point.values()) < 2, max(point[name] / start[name] for name in start)

    return min(filter(None, points), key=cost, default=None)


def _formula(expression: Any) -> Formula:
    if expression.is_Symbol:
        return str(expression.name)
    if expression in (sympy.true, sympy.false):
        return int(bool(expression))
    if expression.is_Number:
        return int(expression) if expression.is_Integer else float(expression)
    kind = type(expression).__name__
    if kind in ("Unequality", "GreaterThan"):
        return call(formulas.negate, _formula(~expression))
    if kind in ("StrictGreaterThan", "LessThan"):
        return _formula(expression.reversed)
    operands = [_formula(operand) for operand in expression.args]
    if kind in ("ToFloat", "Identity"):
        return operands[0]
    if kind in _BINARY:
        return reduce(partial(call, _BINARY[kind]), operands)
    return call(_UNARY.get(kind) or partial(_by_sympy, expression.func), *operands)


def _by_sympy(function: Any, *operands: Interval) -> Interval:
    """Evaluate a function that has no rule for intervals, such as `&`. It is known at single points only."""
    if any(low != high for low, high in operands):
        return formulas.UNBOUNDED
    try:
        value = function(*(sympy.sympify(low) for low, _ in operands))
        number = int(value) if value.is_Integer else float(value)
    except (ZeroDivisionError, AssertionError, TypeError, ValueError):
        return formulas.UNBOUNDED
    return number, number
