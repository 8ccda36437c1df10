"""Tells from its source whether a condition only validates, so that freezing it changes no result."""

import ast
import linecache
from collections.abc import Iterator
from functools import cache
from itertools import islice
from types import CodeType

_REPORTING = {"print", "warn", "warning", "warning_once", "info", "debug"}


@cache
def only_validates(code: CodeType, offset: int) -> bool:
    """Whether the instruction at `offset` is in an `assert`, or in an `if` that raises or only warns."""
    line, end_line, column, _ = next(islice(code.co_positions(), offset // 2, None))
    if line is None or column is None:
        return False
    for statement in _validations(code.co_filename):
        # Python 3.11 gives the test of a condition's truth the position of the whole statement.
        if (line, column, end_line) == (statement.lineno, statement.col_offset, statement.end_lineno):
            return True
        test = statement.test
        if (
            (test.lineno, test.col_offset)
            <= (line, column)
            < (test.end_lineno or 0, test.end_col_offset or 0)
        ):
            return True
    return False


@cache
def _validations(file: str) -> list[ast.Assert | ast.If]:
    try:
        tree = ast.parse("".join(linecache.getlines(file)))
    except SyntaxError:  # The file was changed after it was imported, or the code is generated.
        return []
    return [
        node
        for node in ast.walk(tree)
        if isinstance(node, ast.Assert) or (isinstance(node, ast.If) and _changes_nothing(node))
        if not any(isinstance(part, ast.NamedExpr) for part in ast.walk(node.test))
    ]


def _changes_nothing(branch: ast.If) -> bool:
    if _raises(branch.body) or _raises(branch.orelse):
        return True
    return not branch.orelse and all(map(_reports, branch.body))


def _raises(block: list[ast.stmt]) -> bool:
    leaves_early = any(isinstance(node, ast.Return | ast.Continue | ast.Break) for node in _nodes(block))
    return bool(block) and isinstance(block[-1], ast.Raise) and not leaves_early


def _reports(statement: ast.stmt) -> bool:
    match statement:
        case ast.Expr(ast.Call(ast.Name(name) | ast.Attribute(attr=name))):
            return name in _REPORTING
    return False


def _nodes(block: list[ast.stmt]) -> Iterator[ast.AST]:
    return (node for statement in block for node in ast.walk(statement))
