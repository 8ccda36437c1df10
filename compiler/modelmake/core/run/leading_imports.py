"""Finds the installed packages that the user's code imports before it does anything else.

The code can have set nothing up for those, so a fork server may import them ahead of any action. They are
found in the source and not in an earlier run's reads, so that a clean build imports the same as any other.
"""

import ast
import os
import sys
from collections.abc import Iterator, Sequence
from itertools import takewhile
from pathlib import Path

from modelmake.core.graph.action import Action, Code
from modelmake.core.inputs.module_paths import BASE, INSTALLED, Locator
from modelmake.core.inputs.syntax import parse_module

_OTHER_WORK = ""
"""Stands among the names of packages for a statement that may change what a later import does."""
_DEFINITIONS = (ast.FunctionDef, ast.ClassDef, ast.Assign, ast.AnnAssign, ast.Expr, ast.Pass)


def leading_packages(action: Action, root: Path) -> set[str]:
    """The known packages that an action's code begins with. Of several files, any may be loaded first."""
    if not action.known_packages:
        return set()
    found = [
        set(takewhile(action.known_packages.__contains__, _Imports(root, action.project).of(leaf)))
        for leaf in action.leaves.values()
        if isinstance(leaf, Code)
    ]
    return set.intersection(*found) if found else set()


class _Imports:
    """Follows imports through the user's modules, in the order in which Python would run them."""

    def __init__(self, root: Path, project: str) -> None:
        self._root = root
        self._project = project
        self._locator = Locator(root)
        self._search = [project, BASE]
        self._seen: set[str] = set()

    def of(self, code: Code) -> Iterator[str]:
        """The top-level name of each installed package that loading `code` imports, or `_OTHER_WORK`."""
        if code.file is None:
            yield from self._of_module(code.reference.partition(":")[0].split("."), self._search)
            return
        self._search.insert(0, os.path.dirname(code.file) or ".")
        # The packages that the file lies in come first.
        folders = os.path.relpath(code.file, self._project).split("/")[:-1]
        if all(name.isidentifier() for name in folders):
            yield from self._of_module(folders, [self._project])
        yield from self._of_file(str(self._root / code.file))

    def _of_module(self, words: Sequence[str], search: Sequence[str], importer: str = "") -> Iterator[str]:
        for word in words:
            spec = self._locator.find(word, search)
            if BASE in search:
                # A module that imports its own name, as models/timm.py would, means the installed one.
                if spec and spec.origin == importer:
                    search = [BASE]
                if (place := self._locator.describe(word, search)) == INSTALLED or not spec:
                    if word not in sys.stdlib_module_names:
                        yield word if place == INSTALLED else _OTHER_WORK
                    return
            if spec is None:
                return
            if spec.has_location and spec.origin:
                yield from self._of_file(spec.origin)
            search = list(spec.submodule_search_locations or ())

    def _of_file(self, path: str) -> Iterator[str]:
        if path in self._seen:
            return
        self._seen.add(path)
        try:
            tree = parse_module(Path(path).read_bytes())
        except OSError:
            tree = None
        if tree is None:
            yield _OTHER_WORK
            return
        for statement in tree.body:
            match statement:
                case ast.Import(names):
                    for alias in names:
                        yield from self._of_module(alias.name.split("."), self._search, path)
                case ast.ImportFrom(module, names, level):
                    search = [os.path.normpath(path + "/.." * level)] if level else self._search
                    for alias in names:
                        words = [*(module.split(".") if module else ()), alias.name]
                        yield from self._of_module(words, search, path)
                case _ if not _only_defines(statement):
                    yield _OTHER_WORK


def _only_defines(node: ast.AST) -> bool:
    """Whether running `node` calls nothing, and assigns only to names of its own module or class."""
    if isinstance(node, ast.stmt) and not isinstance(node, _DEFINITIONS):
        return False
    if isinstance(node, ast.Call) or getattr(node, "decorator_list", None):
        return False
    if isinstance(node, ast.Attribute | ast.Subscript) and not isinstance(node.ctx, ast.Load):
        return False
    later = node.body if isinstance(node, ast.FunctionDef) else []
    return all(_only_defines(child) for child in ast.iter_child_nodes(node) if child not in later)
