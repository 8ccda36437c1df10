"""Spells the sizes of a traced graph with the declared names, in place of torch's symbols."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import onnx_ir as ir
import sympy

from modelmake.stage_args.dimensions import size_of

_SYMBOL = re.compile(r"\bs\d+\b")
_ARITHMETIC = re.compile(r"(s\d+|[\d\s()+*-]|//)+")


class SymbolNames:
    """The declared name or formula for each of torch's symbols."""

    def __init__(self, inputs: Iterable[tuple[str, Any]], symbols: Mapping[str, Any]) -> None:
        """`inputs` pairs each declared dimension with its traced size. `symbols` are sympy's, by name."""
        self._symbols = symbols
        self._spelled: dict[str, str] = {}
        for dim, size in inputs:
            self._spelled.setdefault(str(size), dim)
        self._declared = dict(self._spelled)
        self._formulas = {sympy.expand(size_of(dim, symbols)): dim for dim in self._declared.values()}

    def renamed(self, size: int | ir.SymbolicDim) -> int | str | None:
        if isinstance(size, int) or size.value is None:
            return size if isinstance(size, int) else None
        if size.value not in self._spelled:
            self._spelled[size.value] = self._respelled(size.value)
        return self._spelled[size.value]

    def _respelled(self, text: str) -> str:
        used = {symbol: self._declared.get(symbol) for symbol in _SYMBOL.findall(text)}
        if _ARITHMETIC.fullmatch(text) and not self._formulas.keys() <= set(self._symbols.values()):
            values = {symbol: size_of(dim, self._symbols) for symbol, dim in used.items() if dim}
            value = sympy.expand(sympy.sympify(text, values))
            if value.free_symbols and value.is_integer and not value.has(sympy.floor):
                return self._formulas.get(value, str(value))
        words = {s: dim if dim in self._symbols else f"({dim})" for s, dim in used.items() if dim}
        return _SYMBOL.sub(lambda match: words.get(match[0], match[0]), text)
