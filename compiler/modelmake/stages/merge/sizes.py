"""The symbolic dimensions of a composite: one where a connection makes them equal, and apart otherwise.

ONNX Runtime reuses a buffer for tensors whose dimensions have the same names, so a name that two parts
happen to share gives an error or a wrong result.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from modelmake.stages.onnx.scopes import Names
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

    def declare(self, part: int, names: Iterable[str], bounds: Mapping[str, Dimension]) -> None:
        for name in names:
            self._group(Symbol(part, name)).bounds = bounds.get(name, Dimension())

    def number(self, size: Size) -> int | None:
        return self._group(size).number if isinstance(size, Symbol) else size

    def unify(self, given: Size, taken: Size) -> bool:
        """Make two sizes one, unless they cannot be equal."""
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
        spelled = {self.spell(symbol): self._group(symbol).bounds for symbol in symbols}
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

    def _choose_name(self, group: _Group) -> str:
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
