"""Parses and hashes Python source."""

from contextlib import suppress
from typing import Any

from modelmake.core.base.hashing import hash_bytes

_PARSE_ATTEMPTS = 10


def parse_python(source: str | bytes, mode: str) -> Any:
    """`ast.parse`, retried: on Python 3.11 it raises SystemError if another thread parses meanwhile."""
    import ast

    for _ in range(_PARSE_ATTEMPTS - 1):
        with suppress(SystemError):
            return ast.parse(source, mode=mode)
    return ast.parse(source, mode=mode)


def syntax_hash(source: bytes) -> str:
    """A hash that is the same for two sources that differ only in comments and layout."""
    import ast
    import warnings

    try:
        with warnings.catch_warnings(action="ignore"):
            return hash_bytes(ast.dump(parse_python(source, "exec")).encode())
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return hash_bytes(source)
