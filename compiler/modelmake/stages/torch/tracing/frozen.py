"""Works out what the values that TorchScript's tracer has frozen mean for other inputs.

A branch on sizes becomes a guard, as in a trace by `torch.export`, and the check runs where it fails.
Whatever else may differ from input to input is a doubt, which makes the check inconclusive.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any, Literal

import sympy

from modelmake.core.base.errors import ModelmakeError
from modelmake.stages.torch.flat_module import FlatModule
from modelmake.stages.torch.tensors import registered_tensors
from modelmake.stages.torch.tracing.conversions import Conversion, Run, TooLarge
from modelmake.stages.torch.tracing.dimensions import TracedSizes
from modelmake.stages.torch.tracing.guards import Guard, Point
from modelmake.stages.user_code import is_user_file
from modelmake.stages.verify.sizes import spelled

# Input elements times weight bytes, up to which the model is run at a far size, and beyond a branch.
_CHEAP, _AFFORDABLE = 1 << 42, 1 << 46
_LEAST_WEIGHT_BYTES = 16 << 20
# A token costs about as much as this many pixels.
_ELEMENTS_PER_INTEGER = 16
_FAR = 1100
_NEAR_SIZES = 3


@dataclass(frozen=True)
class Doubt:
    """A frozen value that other inputs may change."""

    conversion: Conversion
    kind: Literal["value", "number", "branch"]
    """A number is one made from sizes. A branch is one on sizes that could not be solved."""
    dimensions: frozenset[str] = frozenset()

    @property
    def is_own(self) -> bool:
        return is_user_file(self.conversion.line.file)

    def __str__(self) -> str:
        # A comment moves the user's lines without a new trace, so their numbers must not reach a manifest.
        place = self.conversion.line.place
        where = f"{self.conversion.line.function} ({place.rpartition(':')[0] if self.is_own else place})"
        if self.kind == "value":
            what = "a value" if self.conversion.outcome is None else "a branch on values"
            return f"the trace froze {what} in {where}; give it a form with torch.where"
        what = "a size" if self.kind == "number" else "a branch on sizes"
        names = " and ".join(f'"{name}"' for name in sorted(self.dimensions))
        return f"the trace froze {what} in {where}; give {names} a fixed size"


class FrozenValues:
    """The frozen values of one model, found by running it under the tracer at several sizes."""

    def __init__(self, flat: FlatModule, run: Callable[[TracedSizes], Run]) -> None:
        self._signature, self._trace = flat.signature, run
        self._weight_bytes = max(
            sum(t.nbytes for t in registered_tensors(flat).values()), _LEAST_WEIGHT_BYTES
        )
        self._runs: dict[frozenset[tuple[str, int]], Run | None] = {}
        self._formulas: dict[Any, Any] = {}
        self.doubts: list[Doubt] = []
        self.too_costly: list[str] = []
        """The sizes beyond a branch at which the model could not be run."""

    def examine(self, sizes: TracedSizes) -> None:
        """Run at the examples of `sizes`, add the guards to it, and keep the doubts."""
        point = sizes.examples
        run = self._runs[frozenset(point.items())] = self._trace(sizes)
        for conversion in run.conversions:
            if conversion.dependence.on_values:
                self.doubts.append(Doubt(conversion, "value"))
            elif not conversion.only_validates:
                self._examine_sizes(conversion, run, sizes)

    def refuses(self, _: FlatModule, sizes: TracedSizes) -> bool:
        """Examine the model beyond one of its branches, and tell whether it fails there."""
        try:
            if self._cost(sizes.examples) > _AFFORDABLE:
                raise TooLarge
            self.examine(sizes)
        except TooLarge:
            self.too_costly.append(spelled(dict(sizes.examples)))
        except ModelmakeError:
            raise
        except Exception as error:  # The model is any code. The check sees if it fails in eager mode too.
            print(f"At {dict(sizes.examples)}, the model cannot be traced: {type(error).__name__}: {error}")
        return False

    def fixed(self, point: Point) -> list[str]:
        """The dynamic dimensions at whose other sizes the model fails, alone and with all doubled."""
        names = [name for name in point if any(self._near(name, point)) and not any(self._along(name, point))]
        doubled = {name: 2 * size for name, size in point.items()}
        return [] if names and self._run(doubled) else names

    def output_shapes(self, point: Point) -> dict[str, list[int | str | None]]:
        """Each output's sizes that were constant or a dimension's own in all the runs so far."""
        runs = [(dict(key), run) for key, run in self._runs.items() if run]
        shapes = {}
        for name, shape in self._runs[frozenset(point.items())].outputs.items():  # type: ignore[union-attr]
            seen = [
                (at, run.outputs[name]) for at, run in runs if len(run.outputs.get(name, ())) == len(shape)
            ]
            shapes[name] = [_spelled([(at, sizes[axis]) for at, sizes in seen]) for axis in range(len(shape))]
        return shapes

    def _examine_sizes(self, conversion: Conversion, run: Run, sizes: TracedSizes) -> None:
        dependence, symbols = conversion.dependence, sizes.symbols()
        fits = {s: self._fit(s, run.sizes[s], sizes) for s in dependence.sizes if s in run.sizes}
        names = {s.name for s in dependence.sizes if s not in fits}.union(*(n for n, _ in fits.values()))
        formula = dependence.formula
        if formula is not None and all(fit is not None for _, fit in fits.values()):
            formula = formula.xreplace({symbol: fit for symbol, (_, fit) in fits.items()})
            formula = sympy.expand(formula) if isinstance(formula, sympy.Expr) else formula
            names = {symbol.name for symbol in formula.free_symbols}
        else:
            formula = None
        if not names & symbols.keys():
            return
        if conversion.outcome is None or formula is None:
            kind: Literal["number", "branch"] = "number" if conversion.outcome is None else "branch"
            self.doubts.append(Doubt(conversion, kind, frozenset(names)))
            return
        condition = sympy.Ne(formula, 0) if isinstance(formula, sympy.Expr) else formula
        if not conversion.outcome:
            condition = ~condition
        if condition.free_symbols:
            sizes.guards.append(Guard(condition, conversion.line, is_branch=True))

    def _fit(self, symbol: Any, size: int, sizes: TracedSizes) -> tuple[set[str], Any]:
        """The dimensions that an inner tensor's size follows, and its formula if it is linear in them."""
        point, symbols = sizes.examples, sizes.symbols()

        def predicts(formula: Any, at: Point, seen: int | None) -> bool:
            return bool(formula.xreplace({symbols[name]: at[name] for name in at}) == seen)

        # A formula from another path saves the runs around this one.
        if symbol in self._formulas and predicts(formula := self._formulas[symbol], point, size):
            return {free.name for free in formula.free_symbols}, formula
        slopes = {}
        for name in point:
            runs = [*islice(self._along(name, point), _NEAR_SIZES), *self._far(name, point)]
            steps = [
                (other - point[name], run.sizes[symbol] - size) for other, run in runs if symbol in run.sizes
            ]
            found = {sympy.Rational(change, step) for step, change in steps}
            if found != {0} and runs:
                slopes[name] = found.pop() if len(found) == 1 and len(steps) > 1 else None
        if None in slopes.values():
            return set(slopes), None
        terms = (slope * (symbols[name] - point[name]) for name, slope in slopes.items())
        formula = sympy.expand(sum(terms, sympy.Integer(size)))
        if len(slopes) > 1:
            # A product is linear in each factor too, but not in all at once.
            moved = {**point, **{name: next(self._along(name, point))[0] for name in slopes}}
            if not ((run := self._run(moved)) and predicts(formula, moved, run.sizes.get(symbol))):
                return set(slopes), None
        self._formulas[symbol] = formula
        return set(slopes), formula

    def _near(self, name: str, point: Point) -> Iterator[int]:
        size = point[name]
        others = dict.fromkeys((size + 1, 2 * size + 1, 2 * size, 3 * size, 4 * size, size - 1, size // 2))
        return (other for other in others if other > 1 and self._allows(name, other))

    def _along(self, name: str, point: Point) -> Iterator[tuple[int, Run]]:
        """The runs at nearby sizes of one dimension that the model accepts."""
        for size in self._near(name, point):
            if run := self._run({**point, name: size}):
                yield size, run

    def _far(self, name: str, point: Point) -> Iterator[tuple[int, Run]]:
        """A run at a large size, where a slice or a limit may make an inner size stop growing."""
        size = min(_FAR, self._signature.dimensions[name].high or _FAR)
        while size > 4 * point[name] and self._cost({**point, name: size}) > _CHEAP:
            size //= 2
        if size > 4 * point[name] and (run := self._run({**point, name: size})):
            yield size, run

    def _allows(self, name: str, size: int) -> bool:
        dimension = self._signature.dimensions[name]
        return (dimension.low or 0) <= size <= (dimension.high or size)

    def _run(self, point: Point) -> Run | None:
        key = frozenset(point.items())
        if key not in self._runs:
            try:
                self._runs[key] = self._trace(TracedSizes(self._signature, point))
            except ModelmakeError:
                raise
            except (Exception, TooLarge):  # The model is any code, and refuses in its own way.
                self._runs[key] = None
        return self._runs[key]

    def _cost(self, point: Point) -> int:
        shapes = zip(self._signature.inputs, self._signature.shapes(point), strict=True)
        elements = (
            math.prod(s) * (1 if "float" in spec.dtype else _ELEMENTS_PER_INTEGER) for spec, s in shapes
        )
        return sum(elements) * self._weight_bytes


def _spelled(seen: list[tuple[Mapping[str, int], int | None]]) -> int | str | None:
    """The number or the dimension that a size has always equalled."""
    if len({size for _, size in seen}) == 1:
        return seen[0][1]
    return next((name for name in seen[0][0] if all(point.get(name) == size for point, size in seen)), None)
