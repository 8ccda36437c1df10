"""Tells from its source whether code only validates, so that freezing its values changes no result."""

import ast
import linecache
import re
from collections.abc import Iterator
from functools import cache
from itertools import islice, takewhile
from traceback import walk_stack
from types import CodeType, FrameType

_REPORTING = re.compile(r"print|warn(ing(_once)?)?|info|debug")
_ASSERTING = re.compile(r"_*(assert|check)")


def only_validates(frame: FrameType) -> bool:
    """Whether a frame is in an assertion, or tests whether to raise or warn.

    An error that the model may catch is a branch like any other.
    """
    of_model = takewhile(
        lambda each: not each.f_globals.get("__name__", "").startswith("modelmake."),
        (each for each, _ in walk_stack(frame)),
    )
    return _is_validating(frame.f_code, frame.f_lasti) and not any(
        first <= each.f_lineno <= last
        for each in of_model
        for first, last in _caught(each.f_code.co_filename)
    )


@cache
def _is_validating(code: CodeType, offset: int) -> bool:
    line, end_line, column, end_column = next(islice(code.co_positions(), offset // 2, None))
    if line is None or column is None:
        return False
    for statement, part in _validations(code.co_filename):
        # Python 3.11 gives the test of a condition's truth the position of the whole statement.
        if ((line, column), (end_line, end_column)) == _extent(statement):
            return True
        start, end = _extent(part)
        if start <= (line, column) < end:
            return True
    return False


@cache
def _validations(file: str) -> list[tuple[ast.stmt, ast.stmt | ast.expr]]:
    """The statements that only validate, each with the part of it that does."""
    found: list[tuple[ast.stmt, ast.stmt | ast.expr]] = []
    for node in _statements(file):
        if isinstance(node, ast.If) and _changes_nothing(node):
            found.append((node, node.test))
        elif isinstance(node, ast.Assert) or (isinstance(node, ast.Expr) and _asserts_or_reports(node)):
            found.append((node, node))
    return [pair for pair in found if not any(isinstance(n, ast.NamedExpr) for n in ast.walk(pair[1]))]


@cache
def _caught(file: str) -> list[tuple[int, int]]:
    """The first and the last line of each block after whose error the code may go on."""
    blocks = []
    for node in _statements(file):
        is_handled = isinstance(node, ast.Try | ast.TryStar) and not all(
            _raises(h.body) for h in node.handlers
        )
        is_suppressed = isinstance(node, ast.With) and "suppress(" in "".join(map(ast.unparse, node.items))
        if isinstance(node, ast.Try | ast.TryStar | ast.With) and (is_handled or is_suppressed):
            blocks.append((node.body[0].lineno, node.body[-1].end_lineno or 0))
    return blocks


def _statements(file: str) -> list[ast.stmt]:
    try:
        tree = ast.parse("".join(linecache.getlines(file)))
    except SyntaxError:  # The file was changed after it was imported, or the code is generated.
        return []
    return [node for node in ast.walk(tree) if isinstance(node, ast.stmt)]


def _extent(node: ast.stmt | ast.expr) -> tuple[tuple[int, int], tuple[int, int]]:
    return (node.lineno, node.col_offset), (node.end_lineno or 0, node.end_col_offset or 0)


def _changes_nothing(branch: ast.If) -> bool:
    if _raises(branch.body) or _raises(branch.orelse):
        return True
    return not branch.orelse and all(map(_asserts_or_reports, branch.body))


def _raises(block: list[ast.stmt]) -> bool:
    leaves_early = any(isinstance(node, ast.Return | ast.Continue | ast.Break) for node in _nodes(block))
    return bool(block) and isinstance(block[-1], ast.Raise) and not leaves_early


def _asserts_or_reports(statement: ast.stmt) -> bool:
    match statement:
        case ast.Expr(ast.Call(ast.Name(name) | ast.Attribute(attr=name))):
            return bool(_REPORTING.fullmatch(name) or _ASSERTING.fullmatch(name))
    return isinstance(statement, ast.Assert)


def _nodes(block: list[ast.stmt]) -> Iterator[ast.AST]:
    return (node for statement in block for node in ast.walk(statement))
