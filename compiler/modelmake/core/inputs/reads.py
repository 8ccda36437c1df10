"""What an action can be found to read, and the value of each kind of read that one file decides.

A read is spelled "<kind>:<name>", and its value is a short string. These spellings are the stored format.

    python:, modelmake:     the interpreter's minor version; the hash of modelmake's code
    package:<name>          its public version, and a hash of its files if it came from git, a path or a URL
    loose:<name>            the hash of a module that lies among the installed ones and belongs to no package
    module:<path>           the hash of its syntax tree
    import:[name, search]   where that name is found, looking in those folders; "*" is the installed ones
    file:<path>             the hash of its content
    listing:, exists:, size:, link:   a folder's entries; what is at a path; its size; where a link points
    matches:<pattern>, pin:<location> the files that a declared input stands for; a download's pin
    twin:[read, path]       see `twin`
    env:<name>, environment:          the hash of one variable, or of them all
    machine:<fact>          see `machine.describe`
    member:[argument, name] the hash of one member of an upstream output, or with no name, of all of it
"""

import json
import os
import stat
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from modelmake.core.base.hashing import hash_bytes, hash_file, hash_json
from modelmake.core.base.text import source_bytes

MISSING = "missing"
_PARSE_ATTEMPTS = 10


def compound(kind: str, *parts: object) -> str:
    return f"{kind}:{json.dumps(parts)}"


def parts_of(read: str) -> Any:
    return json.loads(read.partition(":")[2])


def twin(read: str, root: str) -> str:
    """The companion of a read of an absolute path outside the workspace.

    Code may have reached that path from its own `__file__`, and in another clone it would then read
    the file that lies in the same place relative to that clone. Its value is "" unless that one differs.
    """
    return compound("twin", read, os.path.relpath(read.partition(":")[2], root))


def parse_python(source: str | bytes, mode: str) -> Any:
    """Python 3.11 counts a tree's depth once for all threads, and raises if another parses meanwhile."""
    import ast

    for _ in range(_PARSE_ATTEMPTS - 1):
        with suppress(SystemError):
            return ast.parse(source, mode=mode)
    return ast.parse(source, mode=mode)


def syntax_hash(source: bytes) -> str:
    """The same for two sources that differ only in comments and layout."""
    import ast
    import warnings

    try:
        with warnings.catch_warnings(action="ignore"):
            return hash_bytes(ast.dump(parse_python(source_bytes(source), "exec")).encode())
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return hash_bytes(source)


def observe(kind: str, path: str) -> str:
    """The value of a read of one path, as it is now."""
    try:
        return _OBSERVERS[kind](path)
    except (FileNotFoundError, NotADirectoryError):
        return MISSING
    except OSError:
        return "unreadable"


def _exists(path: str) -> str:
    mode = os.stat(path).st_mode
    return "file" if stat.S_ISREG(mode) else "folder" if stat.S_ISDIR(mode) else "special"


def _file(path: str) -> str:
    # Reading a pipe or a device could block, or take what is meant for someone else.
    return hash_file(path) if (kind := _exists(path)) == "file" else kind


def _module(path: str) -> str:
    if (kind := _exists(path)) != "file":
        return kind
    with open(path, "rb") as file:
        return syntax_hash(file.read())


def _size(path: str) -> str:
    return str(os.stat(path).st_size) if (kind := _exists(path)) == "file" else kind


def _listing(path: str) -> str:
    with os.scandir(path) as entries:
        return hash_json(
            sorted((e.name, e.is_dir(), e.is_file()) for e in entries if e.name != "__pycache__")
        )


def _link(path: str) -> str:
    return os.readlink(path) if os.path.islink(path) else ""


_OBSERVERS: dict[str, Callable[[str], str]] = {
    "exists": _exists,
    "file": _file,
    "link": _link,
    "listing": _listing,
    "module": _module,
    "size": _size,
}
