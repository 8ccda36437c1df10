"""The symbolic dimensions of a composite: one where a connection makes them equal, and apart otherwise.

ONNX Runtime reuses a buffer for tensors whose dimensions have the same names, so a name that two parts
happen to share gives an error or a wrong result.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeAlias

from modelmake.stage_args.dimensions import coefficients, is_relation, names_of, size_of
from modelmake.stages.onnx.scopes import Names
from modelmake.stages.onnx.shapes import traced_names
from modelmake.stages.onnx.slots import Dimension

_WORD = re.compile(r"[^\W\d]\w*")


class Symbol(NamedTuple):
    """A dimension of one part. An input's dimension that has no name gets one with no word in it: "?3"."""

    part: int
    name: str


Size: TypeAlias = int | Symbol | None


def is_name(text: str) -> bool:
    """Whether a dimension has a real name. Some exporters write "?" or "-1" for each unknown one."""
    return _WORD.search(text) is not None and text != "None"


@dataclass(eq=False)
class _Group:
    """Symbols that are equal."""

    symbols: list[Symbol]
    bounds: Dimension = field(default_factory=Dimension)
    number: int | None = None
    public: list[Symbol] = field(default_factory=list)
    """The group's symbols that are dimensions of the composite's inputs."""
    name: str | None = None


class CompositeSizes:
    """The dimensions of a composite. Call `declare` and `unify` first, then `expose`, then `spell`."""

    def __init__(self) -> None:
        self._groups: dict[Symbol, _Group] = {}
        self._names = Names()
        self._relations: dict[Symbol, list[Symbol]] = {}
        """The formulas that are known to hold, with the symbols in each."""

    def declare(self, part: int, names: Iterable[str], bounds: Mapping[str, Dimension]) -> None:
        traced = traced_names(bounds)
        for name in dict.fromkeys(names):
            inner = names_of(name) if is_relation(name, traced) else []
            if inner:
                self._relations[Symbol(part, name)] = [Symbol(part, word) for word in inner]
            for word in (name, *inner):
                self._group(Symbol(part, word)).bounds = bounds.get(word, Dimension())

    def number(self, size: Size) -> int | None:
        return self._group(size).number if isinstance(size, Symbol) else size

    def unify(self, given: Size, taken: Size) -> bool:
        """Make two sizes one, unless they cannot be equal."""
        return self._join(given, taken) and self._solve()

    def _solve(self) -> bool:
        """Give numbers to the formulas and the names that follow from others. False if one cannot hold."""
        for formula in self._relations:
            known, unknown = self._operands(formula)
            number = self.number(formula)
            if not unknown and number is None:
                return self.unify(formula, size_of(formula.name, known))
            if not unknown and number != size_of(formula.name, known):
                return False
            if number is not None and (line := self._line(formula)):
                size, rest = divmod(number - line[1], line[0])
                return not rest and self.unify(unknown[0], size)
        return True

    def _operands(self, formula: Symbol) -> tuple[dict[str, int], list[Symbol]]:
        """The symbols of a formula that have numbers, and the others."""
        known = {s.name: n for s in self._relations[formula] if (n := self.number(s)) is not None}
        return known, [symbol for symbol in self._relations[formula] if symbol.name not in known]

    def _line(self, formula: Symbol) -> tuple[int, int] | None:
        """The factor and the offset of a formula that grows evenly with its one unknown symbol."""
        known, unknown = self._operands(formula)
        if len(unknown) != 1:
            return None
        factor, offset = coefficients(formula.name, unknown[0].name, known)
        is_even = size_of(formula.name, known | {unknown[0].name: 2}) == 2 * factor + offset
        return (factor, offset) if factor > 0 and is_even else None

    def _join(self, given: Size, taken: Size) -> bool:
        if given is None or taken is None:
            return True
        first, second = (
            self._group(s) if isinstance(s, Symbol) else _Group([], number=s) for s in (given, taken)
        )
        if first is second:
            return True
        numbers = {first.number, second.number} - {None}
        bounds = _intersect(first.bounds, second.bounds)
        if len(numbers) > 1 or not all(
            bounds.allows(size) for size in (*numbers, bounds.low) if size is not None
        ):
            return False
        first.symbols += second.symbols
        first.bounds, first.number = bounds, next(iter(numbers), None)
        self._groups.update(dict.fromkeys(second.symbols, first))
        return True

    def expose(self, sizes: Iterable[Size]) -> dict[str, Dimension]:
        """Let the sizes of the composite's inputs pick their names first, and return their bounds."""
        symbols = [size for size in sizes if isinstance(size, Symbol)]
        for symbol in symbols:
            self._group(symbol).public.append(symbol)
        for symbol in symbols:
            self._narrow(self._group(symbol))
        named = [
            name
            for symbol in symbols
            for formula in [self._formula(self._group(symbol))]
            for name in (self._relations[formula] if formula else [symbol])
        ]
        for symbol in symbols:
            self.spell(symbol)
        spelled = {self.spell(symbol): self._group(symbol).bounds for symbol in named}
        return {
            name: bounds
            for name, bounds in spelled.items()
            if isinstance(name, str) and bounds != Dimension()
        }

    def spell(self, size: Size) -> int | str | None:
        """The number or the name that a size has in the composite."""
        if not isinstance(size, Symbol):
            return size
        group = self._group(size)
        if group.number is not None:
            return group.number
        if group.name is None:
            group.name = ""  # An expression may hold a symbol of its own group.
            group.name = self._choose_name(group)
        return group.name or None

    def describe(self, size: Size) -> str:
        """A size as its own part spells it, with what connections and ranges have made of it."""
        if not isinstance(size, Symbol):
            return "?" if size is None else str(size)
        group, name = self._group(size), size.name if is_name(size.name) else "?"
        low, high = group.bounds.low, group.bounds.high
        if group.number is not None:
            return f"{name}={group.number}"
        return name if low is None and high is None else f"{name}={low or 0}..{high or ''}"

    def _group(self, symbol: Symbol) -> _Group:
        return self._groups.setdefault(symbol, _Group([symbol]))

    def _formula(self, group: _Group) -> Symbol | None:
        """The formula that an input of the composite must follow. Of two multiples, it is the larger."""

        def is_free(symbol: Symbol) -> bool:
            other = self._group(symbol)
            return other is not group and bool(other.public or len(other.symbols) == 1)

        formulas = [
            symbol
            for symbol in group.symbols
            if symbol in self._relations
            and (symbol in group.public or all(map(is_free, self._operands(symbol)[1])))
        ]
        if not group.public or group.number is not None:
            return None
        return max(formulas, key=lambda formula: (self._line(formula) or (0, 0))[0], default=None)

    def _narrow(self, group: _Group) -> None:
        """Move the bounds of an input's size to the one name in its formula."""
        if not (chosen := self._formula(group)) or not (line := self._line(chosen)):
            return
        bounds = group.bounds
        for formula in group.symbols:
            if formula in self._relations and formula != chosen and (other := self._line(formula)):
                inner = self._group(self._operands(formula)[1][0]).bounds
                low, high = (n and n * other[0] + other[1] for n in (inner.low, inner.high))
                bounds = _intersect(bounds, Dimension(None, low, high))
        (factor, offset), named = line, self._group(self._operands(chosen)[1][0])
        low = bounds.low and max(-((offset - bounds.low) // factor), 0)
        high = bounds.high and (bounds.high - offset) // factor
        narrowed = _intersect(named.bounds, Dimension(None, low or None, high))
        named.bounds = replace(narrowed, example=narrowed.example or narrowed.high or narrowed.low)

    def _choose_name(self, group: _Group) -> str:
        if formula := self._formula(group):
            return _WORD.sub(lambda word: self._operand(Symbol(formula.part, word[0])), formula.name)
        symbol = next((s for s in (*group.public, *group.symbols) if is_name(s.name)), None)
        if symbol is None:
            return self._names.fresh("dim") if len(group.public) > 1 else ""
        if symbol.name.isidentifier():
            return self._names.fresh(symbol.name)
        expression = _WORD.sub(lambda word: self._operand(Symbol(symbol.part, word[0])), symbol.name)
        if not is_name(expression):
            return ""
        # With a suffix, "2*n" would read as an expression of another symbol.
        is_free = self._names.fresh(expression) == expression
        return expression if is_free else self._names.fresh(re.sub(r"\W+", "_", f"dim_{expression}"))

    def _operand(self, word: Symbol) -> str:
        spelled = str(self.spell(word) or word.name) if word in self._groups else word.name
        return spelled if re.fullmatch(r"\w+", spelled) else f"({spelled})"


def _intersect(first: Dimension, second: Dimension) -> Dimension:
    low = max((bounds.low for bounds in (first, second) if bounds.low is not None), default=None)
    high = min((bounds.high for bounds in (first, second) if bounds.high is not None), default=None)
    examples = (bounds.example for bounds in (first, second) if bounds.example is not None)
    return Dimension(next((n for n in examples if Dimension(None, low, high).allows(n)), None), low, high)
