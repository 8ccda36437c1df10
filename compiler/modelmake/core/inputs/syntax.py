"""Parses and hashes Python source."""

import re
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


def parse_module(source: bytes) -> Any:
    """A file's syntax tree, with no warning about it, or None if Python would refuse it."""
    import warnings

    with (
        suppress(SyntaxError, ValueError, RecursionError, MemoryError),
        warnings.catch_warnings(action="ignore"),
    ):
        return parse_python(source, "exec")
    return None


def _type_comments(source: bytes) -> bytes:
    """The `# type:` comments, from which TorchScript takes signatures, each with its function's name."""
    if b"type:" not in source:
        return b""
    comments, function = [], b""
    for name, types in re.findall(
        rb"^[ \t]*def[ \t]+(\w+)|#[ \t]*type:(?![ \t]*ignore)([^\n#]*)", source, re.M
    ):
        function = name or function
        if types:
            comments.append(b"%s:%s" % (function, b"".join(types.split())))
    return b"\n".join(comments)


def syntax_hash(source: bytes) -> str:
    """A hash that is the same for two sources that differ only in layout and in comments, but for types."""
    import ast

    with suppress(ValueError, RecursionError, MemoryError):
        if tree := parse_module(source):
            return hash_bytes(ast.dump(tree).encode() + _type_comments(source))
    return hash_bytes(source)
