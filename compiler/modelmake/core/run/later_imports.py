"""Finds, in the read set of a trace, the installed packages that a check of the same code will import.

These may be imported anywhere, as inside a function. So a fork server imports them ahead only if none of the
user's modules shows a sign of setting an import up. That is no proof, so a trace never relies on it, and a
check that fails this way runs again without them.
"""

import ast
import warnings
from collections.abc import Collection
from functools import lru_cache
from pathlib import Path

from modelmake.core.base.toposort import toposort
from modelmake.core.cache.lookup import CacheLookup
from modelmake.core.graph.action import Action, Code
from modelmake.core.inputs.module_paths import INSTALLED
from modelmake.core.inputs.reads import Read, parse_read
from modelmake.core.inputs.reads.code import ImportRead
from modelmake.core.inputs.reads.files import ModuleRead
from modelmake.core.inputs.syntax import parse_python

_SETTING_UP = frozenset(
    {"dotenv", "exec", "mock", "putenv", "unsetenv", "set_default_device", "set_default_dtype"}
)
_OF_THE_IMPORT_SYSTEM = frozenset({"meta_path", "modules", "path"})


def traced_reads(check: Action, lookup: CacheLookup) -> list[Read]:
    """The modules and imports of the upstream actions that load all of the check's code.

    One that has yet to be looked up gives those of its last run.
    """
    if not (check.known_packages and (code := _code_of(check))):
        return []
    upstream = toposort(check.upstream, lambda action: action.upstream)
    results = (lookup.resolved.get(a) or lookup.last_results.last(a) for a in upstream if code <= _code_of(a))
    return [
        read
        for result in filter(None, results)
        for text, value in result.read_set.items()
        if type(read := parse_read(text)) is ModuleRead or (type(read) is ImportRead and value == INSTALLED)
    ]


def later_packages(reads: Collection[Read], wanted: Collection[str], root: Path) -> set[str]:
    """Those of the `wanted` packages that `reads` import, or none if their modules may set an import up."""
    imported = {read.parts[0] for read in reads if isinstance(read, ImportRead)}.intersection(wanted)
    sources = ((root / read.name).read_bytes() for read in reads if isinstance(read, ModuleRead))
    try:
        return imported if imported and not any(map(may_set_up, sources)) else set()
    except OSError:
        return set()


@lru_cache(maxsize=1024)
def may_set_up(source: bytes) -> bool:
    """Whether a module has code that changes the environment, the import system or another module."""
    try:
        with warnings.catch_warnings(action="ignore"):
            nodes = list(ast.walk(parse_python(source, "exec")))
    except (SyntaxError, ValueError, RecursionError):
        return True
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
            case ast.ImportFrom("sys") | ast.alias("environ", asname=str()):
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
