"""Dimensions that are formulas in other dimensions, such as "past+seq" and "32*h"."""

import ast
import operator
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any

_OPERATORS = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul}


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
