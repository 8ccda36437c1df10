"""Finds, in the read set of a trace, the installed packages that a check of the same code will import.

These may be imported anywhere, as inside a function. So a fork server imports them ahead only if none of the
user's modules shows a sign of setting an import up. That is no proof, so a trace never relies on it, and a
check that fails this way runs again without them.
"""

import ast
from collections.abc import Iterator
from pathlib import Path

from modelmake.core.base.stamps import settled_stamp, stamp
from modelmake.core.base.toposort import toposort
from modelmake.core.cache.lookup import CacheLookup
from modelmake.core.graph.action import Action, Code
from modelmake.core.inputs.module_paths import INSTALLED
from modelmake.core.inputs.reads import Read, parse_read
from modelmake.core.inputs.reads.code import ImportRead
from modelmake.core.inputs.reads.files import ModuleRead
from modelmake.core.inputs.snapshot import Snapshot
from modelmake.core.inputs.syntax import parse_module
from modelmake.core.run.leading_imports import leading_packages

_SETTING_UP = frozenset(
    {"addsitedir", "chdir", "dotenv", "exec", "mock", "putenv", "unsetenv"}
    | {"set_default_device", "set_default_dtype", "set_default_tensor_type"}
)
_OF_THE_IMPORT_SYSTEM = frozenset({"meta_path", "modules", "path"})


def later_packages(check: Action, lookup: CacheLookup) -> set[str]:
    """The known packages that a check's code imports and does not begin with, if none may be set up."""
    reads, snapshot = dict(_traced_reads(check, lookup)), lookup.snapshot
    imported = (read.parts[0] for read in reads if type(read) is ImportRead and reads[read] == INSTALLED)
    if names := set(filter(check.known_packages.get, imported)):
        names -= leading_packages(check, snapshot.context.root)
    modules = (snapshot.context.root / read.name for read in reads if type(read) is ModuleRead)
    return names if names and not any(_file_may_set_up(path, snapshot) for path in modules) else set()


def _traced_reads(check: Action, lookup: CacheLookup) -> Iterator[tuple[Read, str]]:
    """The reads of the upstream actions that load all of a check's code, with their values.

    One that has yet to be looked up gives those of its last run.
    """
    if check.known_packages and (code := _code_of(check)):
        for action in toposort(check.upstream, lambda action: action.upstream):
            if code <= _code_of(action) and (
                result := lookup.resolved.get(action) or lookup.last_results.last(action)
            ):
                yield from ((parse_read(text), value) for text, value in result.read_set.items())


def _file_may_set_up(path: Path, snapshot: Snapshot) -> bool:
    """The index keeps the answer, since a large model's modules take seconds to parse."""
    try:
        stamps = settled_stamp(path) + stamp(__file__)
        answer = snapshot.index.derived(f"sets-up:{path}", stamps, lambda: str(may_set_up(path.read_bytes())))
    except OSError:
        return True
    return answer != str(False)


def may_set_up(source: bytes) -> bool:
    """Whether a module has code that changes the environment, the import system or another module."""
    if (tree := parse_module(source)) is None:
        return True
    nodes = list(ast.walk(tree))
    imported = {(n.asname or n.name).partition(".")[0] for n in nodes if isinstance(n, ast.alias)}
    words: set[str] = set()
    only_read: set[ast.AST] = set()
    for node in nodes:  # Each comes before its own parts.
        match node:
            case ast.Attribute(value, ctx=ast.Store() | ast.Del()) if _first_name(value) in imported:
                return True
            case ast.Subscript(value, ctx=ast.Store() | ast.Del()) if _first_name(value) in imported:
                return True
            case ast.Call(ast.Name("setattr" | "delattr"), [owner, *_]) if _first_name(owner) != "self":
                return True
            case ast.Attribute(ast.Name("sys"), name) if name in _OF_THE_IMPORT_SYSTEM:
                return True
            case ast.Attribute(value, "get") | ast.Subscript(value):
                only_read.add(value)
            case ast.Attribute(attr="environ") | ast.Name("environ") if node not in only_read:
                return True
            case ast.ImportFrom("sys") | ast.ImportFrom("os", [ast.alias("*")]):
                return True
            case ast.alias("environ" | "sys", asname=str()):
                return True
            case ast.Attribute(attr=name) | ast.Name(name) | ast.alias(name) | ast.ImportFrom(str(name)):
                words.update(name.split("."))
    return not words.isdisjoint(_SETTING_UP)


def _code_of(action: Action) -> set[Code]:
    return {leaf for leaf in action.leaves.values() if isinstance(leaf, Code)}


def _first_name(node: ast.AST) -> str | None:
    """The name that an expression such as `a.b[0].c` starts with."""
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return node.id if isinstance(node, ast.Name) else None
