"""Records which of modelmake's own modules a worker uses, so that an action is keyed on those alone.

`sys.modules` cannot tell, since a fork server has also imported what other stages need. So each import
statement that names one of our modules is noted as it runs, from the root server's start on. An action uses
the modules that can be reached from its stage along those imports.
"""

import builtins
import importlib
import os
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from importlib.util import resolve_name
from types import ModuleType
from typing import Any, NamedTuple

from modelmake.core.base.hashing import hash_file
from modelmake.core.base.stamps import settled_stamp, stamp
from modelmake.core.inputs.module_paths import OWN_FOLDER

_PACKAGE = "modelmake"
_OUTSIDE = ""
"""Stands for every importer that is not one of our modules, such as the user's code."""


class _Source(NamedTuple):
    """A module's file, as it was just before it was first imported."""

    path: str
    stamp: str
    hash: str


class OwnCode:
    """The imports of modelmake's modules in this process. Making one hooks into Python's for good."""

    def __init__(self) -> None:
        self._sources: dict[str, _Source | None] = {}
        self._imports: defaultdict[str, set[str]] = defaultdict(set)
        self._used: set[str] = set()
        self._tell: Callable[[str, str], None] | None = None
        for name in filter(_is_ours, list(sys.modules)):
            self._note(__name__, name)
        self._hook()

    def is_outdated(self) -> bool:
        """Whether the file of a module that this process holds has changed since."""
        return any(stamp(source.path) != source.stamp for source in self._sources.values() if source)

    def report(self, modules: Iterable[str], tell: Callable[[str, str], None]) -> None:
        """Call `tell` with the path and the hash of each module in use, now and as more are imported.

        Those are `modules`, the ones that code outside modelmake imports from now on, and all their imports.
        """
        self._tell, self._used = tell, {_OUTSIDE}
        for name in filter(_is_ours, modules):
            self._note(_OUTSIDE, name)

    def _hook(self) -> None:
        plain_import, plain_import_module = builtins.__import__, importlib.import_module

        def noting_import(
            name: str,
            globals: Mapping[str, Any] | None = None,
            locals: Mapping[str, Any] | None = None,
            fromlist: Sequence[str] | None = (),
            level: int = 0,
        ) -> ModuleType:
            package = globals.get("__package__") if level and globals else None
            # A trace runs a quarter of a million import statements, so the first test is a quick one.
            if _PACKAGE in (package or name) and _is_ours(package or name):
                importer = globals.get("__name__") if globals else None
                module = resolve_name("." * level + name, package)
                self._note(str(importer) if _is_ours(importer) else _OUTSIDE, module, fromlist or ())
            return plain_import(name, globals, locals, fromlist, level)

        def noting_import_module(name: str, package: str | None = None) -> ModuleType:
            if _is_ours(module := resolve_name(name, package) if package else name):
                # In a worker, the frame above may be the tracker's hook, which hides the real caller.
                self._note(_OUTSIDE if self._tell else sys._getframe(1).f_globals.get("__name__", ""), module)
            return plain_import_module(name, package)

        builtins.__import__ = noting_import
        importlib.import_module = noting_import_module
        # The package imports its public names with this, and took it before there was a hook.
        vars(sys.modules[_PACKAGE])["import_module"] = noting_import_module

    def _note(self, importer: str, module: str, names: Sequence[str] = ()) -> None:
        """Note an import of `module`, of the packages above it, and of those of `names` that are modules."""
        words = module.split(".")
        wanted = [".".join(words[:count]) for count in range(1, len(words) + 1)]
        if (source := self._source(module)) and source.path.endswith("/__init__.py"):
            wanted += [f"{module}.{name}" for name in names]
        self._imports[importer].update(found := [name for name in wanted if self._source(name)])
        if importer in self._used:
            self._use(found)

    def _use(self, modules: list[str]) -> None:
        while modules:
            if (name := modules.pop()) not in self._used and (source := self._sources[name]) and self._tell:
                self._used.add(name)
                self._tell(source.path, source.hash)
                modules += self._imports[name]

    def _source(self, module: str) -> _Source | None:
        if module not in self._sources:
            self._sources[module] = _find_source(module)
        return self._sources[module]


def _is_ours(module: object) -> bool:
    return isinstance(module, str) and module.partition(".")[0] == _PACKAGE


def _find_source(module: str) -> _Source | None:
    stem = os.path.join(OWN_FOLDER, *module.split(".")[1:])
    for path in (f"{stem}/__init__.py", f"{stem}.py"):
        with suppress(OSError):
            return _Source(path, settled_stamp(path), hash_file(path))
    return None
