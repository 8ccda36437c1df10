"""Dimensions that are formulas in other dimensions, such as "past+seq" and "32*h"."""

import ast
import operator
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cache
from typing import Any

_OPERATORS = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul}
_WORD = re.compile(r"\b[^\W\d]\w*")


class Relations:
    """The formulas among the dimensions of a model's inputs, and what they demand of the inputs' shapes."""

    def __init__(self, inputs: Mapping[str, Sequence[Any] | None], declared: Collection[str]) -> None:
        """A formula counts only if all its names are `declared`. Exporters write some that do not hold."""
        self._axes = [
            (name, axis, dim)
            for name, dims in inputs.items()
            for axis, dim in enumerate(dims or ())
            if isinstance(dim, str)
        ]
        self.formulas = list(dict.fromkeys(dim for *_, dim in self._axes if is_relation(dim, declared)))
        self.names = list(dict.fromkeys(name for formula in self.formulas for name in names_of(formula)))
        """The names in the formulas."""

    def measure(self, shapes: Mapping[str, Sequence[Any]]) -> dict[str, int]:
        """The sizes that `shapes` give to the names. One that is read from a formula is rounded down."""
        given = {dim: size for *_, dim, size in reversed(self._given(shapes))}
        sizes = {name: given[name] for name in self.names if name in given}
        for name, formula in solving_order([dim for dim in self.formulas if dim in given], sizes):
            factor, offset = coefficients(formula, name, sizes)
            sizes[name] = max((given[formula] - offset) // factor, 0) if factor else 1
        return sizes

    def fault(self, shapes: Mapping[str, Sequence[Any]]) -> str | None:
        """A sentence on the first axis of `shapes` that breaks a relation."""
        sizes, given = self.measure(shapes), self._given(shapes)
        plain = {dim for *_, dim, _ in given}
        for tensor, axis, dim, size in given:
            names = names_of(dim)
            if sizes.keys() >= set(names) and (wanted := size_of(dim, sizes)) != size:
                start = f'axis {axis} of "{tensor}" is {size}, but must be {dim}'
                if hidden := [name for name in names if name not in plain]:
                    return f"{start}, such as {wanted} with {hidden[0]}={sizes[hidden[0]]}."
                others = ", ".join(f"{name}={sizes[name]}" for name in names)
                return f"{start}, which is {wanted} " + ("before it." if dim in sizes else f"with {others}.")
        return None

    def _given(self, shapes: Mapping[str, Sequence[Any]]) -> list[tuple[str, int, str, int]]:
        return [
            (name, axis, dim, size)
            for name, axis, dim in self._axes
            if dim in self.names or dim in self.formulas
            for size in shapes.get(name, ())[axis : axis + 1]
            if isinstance(size, int)
        ]


def is_relation(dim: object, declared: Collection[str]) -> bool:
    """Whether `dim` is a formula in `declared` names, and no label such as "batch-size"."""
    if not isinstance(dim, str) or dim in declared or not is_formula(dim):
        return False
    return all(name in declared for name in names_of(dim))


def substituted(formula: str, sizes: Mapping[str, int]) -> int | str:
    """A formula with numbers for some of its names. With numbers for all, it is its value."""
    if sizes.keys() >= set(names_of(formula)):
        return int(size_of(formula, sizes))
    return _WORD.sub(lambda word: str(sizes.get(word[0], word[0])), formula)


def terms_of(formula: str) -> list[int | str]:
    """The names and numbers that a plain sum adds up. Any other formula has none."""
    terms = [term.strip() for term in formula.split("+")]
    is_sum = len(terms) > 1 and all(term.isidentifier() or term.isdecimal() for term in terms)
    return [int(term) if term.isdecimal() else term for term in terms] if is_sum else []


def subtracts_a_name(formula: str) -> bool:
    nodes = ast.walk(ast.parse(formula, mode="eval"))
    return any(isinstance(n, ast.BinOp) and isinstance(n.op, ast.Sub) and _names(n.right) for n in nodes)


def is_formula(text: str) -> bool:
    """Whether `text` joins names and whole numbers with +, - and *."""
    return _parsed(text) is not None


def names_of(text: str) -> list[str]:
    """The names in a formula, from left to right. Any other text is a name itself."""
    tree = _parsed(text)
    return [text] if tree is None else list(dict.fromkeys(_names(tree)))


def size_of(dim: int | str, sizes: Mapping[str, Any]) -> Any:
    """The value of a number, a name or a formula. The sizes may be symbolic."""
    if isinstance(dim, int):
        return dim
    tree = None if dim in sizes else _parsed(dim)
    return sizes[dim] if tree is None else _value(tree, sizes)


def solving_order(dims: Iterable[str], known: Iterable[str] = ()) -> list[tuple[str, str]]:
    """Each name that the sizes of `dims` determine, with the name or formula that it is read from.

    A formula determines a name that it has once, after all its other names are known.
    """
    dims = list(dims)
    order = {dim: dim for dim in dims if not is_formula(dim)}
    solved = {*known, *order}
    for _ in dims:
        for dim in dims:
            tree = _parsed(dim)
            unknown = [name for name in _names(tree) if name not in solved] if tree else []
            if len(unknown) == 1:
                order[unknown[0]] = dim
                solved.add(unknown[0])
    return list(order.items())


def coefficients(formula: str, name: str, sizes: Mapping[str, Any]) -> tuple[Any, Any]:
    """The factor and the offset for which `formula` is `factor * name + offset`, given its other names."""
    offset = size_of(formula, {**sizes, name: 0})
    return size_of(formula, {**sizes, name: 1}) - offset, offset


@cache
def _parsed(text: str) -> ast.expr | None:
    try:
        tree = ast.parse(text, mode="eval").body
    except (SyntaxError, ValueError):
        return None
    return tree if isinstance(tree, ast.BinOp) and _is_arithmetic(tree) and _names(tree) else None


def _is_arithmetic(node: ast.expr) -> bool:
    if isinstance(node, ast.BinOp):
        return type(node.op) in _OPERATORS and _is_arithmetic(node.left) and _is_arithmetic(node.right)
    return isinstance(node, ast.Name) or (isinstance(node, ast.Constant) and type(node.value) is int)


def _names(node: ast.expr) -> list[str]:
    if isinstance(node, ast.BinOp):
        return [*_names(node.left), *_names(node.right)]
    return [node.id] if isinstance(node, ast.Name) else []


def _value(node: ast.expr, sizes: Mapping[str, Any]) -> Any:
    if isinstance(node, ast.BinOp):
        return _OPERATORS[type(node.op)](_value(node.left, sizes), _value(node.right, sizes))
    return sizes[node.id] if isinstance(node, ast.Name) else ast.literal_eval(node)
