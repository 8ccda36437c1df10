"""Imports the user's code: from its own folder, then the project, then what is installed.

A member of a workspace can also import from the workspace's root, which comes last and so hides nothing.

Those folders go at the end of `sys.path`, so that a `models/random.py` cannot break a library. When the
user's code imports a name that is both theirs and installed, it gets theirs, under an alias.
Their modules are compiled from source each time: Python trusts a `.pyc` whose size and mtime match.
"""

import builtins
import importlib
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import spec_from_file_location
from pathlib import Path
from types import CodeType, FrameType, ModuleType
from typing import Any

from modelmake.core.base.errors import StageError, suggest
from modelmake.core.base.paths import workspace_path
from modelmake.core.base.text import git_accident
from modelmake.core.inputs.module_paths import (
    BASE,
    INSTALLED,
    Locator,
    base_path,
    is_installed,
    is_user_file,
    places_of,
)

_ALIAS = "_modelmake_"
_NOT_UTF_8 = "it has null bytes, as UTF-16 text does, and Python refuses those.\nSave the file as UTF-8."


class ImportWatcher:
    """The callbacks by which an `Importer` reports what it does. This base class ignores them."""

    def compiled(self, path: str, source: bytes) -> None:
        """Called for each source file of the user's."""

    def looked_for(self, name: str, search: Sequence[str], found: str) -> None:
        """Called for each import whose outcome the user's folders can change."""

    def found(self, name: str, spec: ModuleSpec | None) -> None:
        """Called for every module that is imported."""


class Imports:
    """The user's modules that one script has imported, and the folders that it searched."""

    def __init__(self) -> None:
        self.modules: dict[str, ModuleType] = {}
        self.path = sys.path[:]
        self.folders: list[str] = []
        self.aliases: dict[str, ModuleSpec] = {}


class Importer:
    """An import hook that finds the user's modules first, and reports to a watcher."""

    def __init__(
        self, root: Path, project: str, watcher: ImportWatcher | None = None, locator: Locator | None = None
    ) -> None:
        self._root = root
        self._project = str(root / project)
        self._watcher = watcher or ImportWatcher()
        self._folders: list[str] = []
        self._locator = locator or Locator(root)
        self._aliases: dict[str, ModuleSpec] = {}
        self._resolved: dict[tuple[str, ...], str] = {}

    @contextmanager
    def installed(self) -> Iterator[None]:
        """Take over imports. Afterwards the user's modules are forgotten: the next project has its own."""
        saved = builtins.__import__, importlib.import_module, SourceFileLoader.get_code, sys.path[:]
        before = set(sys.modules)
        sys.path[:] = base_path()
        sys.meta_path.insert(0, self)
        _assign(*self._hooks(*saved[:3]))
        try:
            yield
        finally:
            _assign(*saved[:3])
            sys.meta_path.remove(self)
            _take_modules(before)
            sys.path[:] = saved[3]

    @contextmanager
    def apart(self, imports: Imports) -> Iterator[None]:
        """Keep what is imported meanwhile in `imports`, so that two scripts can each have a `shapes.py`."""
        before = set(sys.modules)
        saved = sys.path[:], self._folders, self._aliases, self._resolved
        sys.modules.update(imports.modules)
        sys.path[:] = imports.path
        self._folders, self._aliases, self._resolved = imports.folders, imports.aliases, {}
        try:
            yield
        finally:
            imports.modules, imports.path = _take_modules(before), sys.path[:]
            sys.path[:], self._folders, self._aliases, self._resolved = saved

    def load(self, reference: str) -> Any:
        """The object that "file.py:name" or "package.module:name" refers to."""
        place, _, name = reference.rpartition(":")
        if place.lower().endswith(".py"):
            found: Any = self.import_file(os.path.join(self._project, place))
        else:
            self._add_folder(self._project)
            found = importlib.import_module(self._own_name(place))
        for word in name.split("."):
            if not hasattr(found, word):
                raise StageError(f'{place} has no "{name}".{suggest(word, dir(found))}')
            found = getattr(found, word)
        return found

    def import_file(self, path: str) -> ModuleType:
        """Import a file under the name that the project's other modules would know it by, if it has one."""
        folder, file = os.path.split(path)
        self._add_folder(self._project)
        self._add_folder(folder)
        words = os.path.relpath(path, self._project).removesuffix(".py").removesuffix("/__init__").split("/")
        if all(word.isidentifier() for word in words) and self._leads_to(words, path):
            return importlib.import_module(self._own_name(".".join(words)))
        # A synthetic package over its folder lets its relative imports work.
        spelled = "".join(c if c.isalnum() else "_" for c in workspace_path(self._root, folder))
        package = f"{_ALIAS}{spelled}_"
        name = f"{package}.{file[:-3].replace('.', '_')}"
        self._aliases[package] = _respec(package, None, [folder])
        self._aliases[name] = _respec(name, path, None)
        return importlib.import_module(name)

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name in self._aliases:
            return self._aliases[name]
        finders = (finder for finder in sys.meta_path if finder is not self)
        spec = next((spec for finder in finders if (spec := finder.find_spec(name, path, target))), None)
        self._watcher.found(name, spec)
        if path is None:
            if (spec and _is_users_spec(spec)) or _asked_by_user(sys._getframe(1)):
                self._look_for(name, self._search(own_first=False))
        elif not all(is_installed(folder) for folder in path):
            self._look_for(name.rpartition(".")[2], [workspace_path(self._root, folder) for folder in path])
        return spec

    def _add_folder(self, folder: str) -> None:
        if folder not in self._folders:
            position = min((sys.path.index(f) for f in self._folders if f in self._appended()), default=None)
            self._folders.insert(0, folder)
            if folder not in sys.path:
                sys.path.insert(len(sys.path) if position is None else position, folder)
            sys.path_importer_cache.pop(folder, None)

    def _appended(self) -> list[str]:
        return [entry for entry in sys.path if entry not in base_path()]

    def _search(self, *, own_first: bool) -> list[str]:
        """`sys.path`, which the user's code may have changed, as a read spells it."""
        search = []
        for entry in map(os.fspath, sys.path):
            if entry in base_path():
                search += [*(workspace_path(self._root, f) for f in self._folders if own_first), BASE]
            else:
                search.append(workspace_path(self._root, entry))
        return list(dict.fromkeys(search))

    def _look_for(self, name: str, search: Sequence[str]) -> str:
        found = self._locator.describe(name, search)
        self._watcher.looked_for(name, search, found)
        return found

    def _own_name(self, name: str, asker: str = "") -> str:
        """The name to import, for the user's code to get `name` from the user's folders first."""
        top, dot, rest = name.partition(".")
        key = (top, asker, *map(str, sys.path))
        if key not in self._resolved:
            self._resolved[key] = top
            self._watcher.found(top, None)
            search = self._search(own_first=True)
            found = self._look_for(top, search)
            spec = self._locator.find(top, search)
            # A module that imports its own name, as models/timm.py would, means the installed one.
            if spec and found != INSTALLED and spec.origin != asker and self._is_taken(top, spec):
                alias = self._resolved[key] = _ALIAS + top
                self._aliases[alias] = _respec(alias, spec.origin, spec.submodule_search_locations)
            elif self._project != str(self._root) and not (spec and (spec.loader or found == INSTALLED)):
                self._look_in_root(top, spec)
        return self._resolved[key] + dot + rest

    def _look_in_root(self, name: str, namespace: ModuleSpec | None) -> None:
        """Find a name that a member lacks in the workspace's root, or the rest of its `namespace` package."""
        self._look_for(name, ["."])
        shared = self._locator.find(name, ["."])
        if shared and not namespace:
            self._aliases[name] = _respec(name, shared.origin, shared.submodule_search_locations)
        elif shared and namespace and not shared.loader:
            folders = [*(namespace.submodule_search_locations or ()), str(self._root / name)]
            self._aliases[name] = _respec(name, None, list(dict.fromkeys(folders)))

    def _is_taken(self, name: str, spec: ModuleSpec) -> bool:
        """Whether a plain import of `name` would give another module than `spec`."""
        if name in sys.modules:
            loaded = getattr(sys.modules[name], "__spec__", None)
            return loaded is not None and loaded.origin != spec.origin and not _is_users_spec(loaded)
        plain = self._locator.find(name, self._search(own_first=False))
        return plain is not None and plain.origin != spec.origin

    def _leads_to(self, words: Sequence[str], path: str) -> bool:
        search, spec = self._search(own_first=True), None
        for word in words:
            self._look_for(word, search)
            if (spec := self._locator.find(word, search)) is None:
                return False
            search = [workspace_path(self._root, folder) for folder in spec.submodule_search_locations or ()]
        return spec is not None and spec.origin == path

    def _hooks(
        self,
        plain_import: Callable[..., ModuleType],
        import_module: Callable[..., ModuleType],
        get_code: Callable[[SourceFileLoader, str], CodeType | None],
    ) -> tuple[Any, Any, Any]:
        def own_import(
            name: str,
            globals: Mapping[str, Any] | None = None,
            locals: Mapping[str, Any] | None = None,
            fromlist: Sequence[str] | None = (),
            level: int = 0,
        ) -> ModuleType:
            asker = globals.get("__file__") if globals else sys._getframe(1).f_code.co_filename
            # Native code passes an empty list, and then looks for the plain name in sys.modules.
            if level == 0 and isinstance(asker, str) and is_user_file(asker) and fromlist != []:
                name = self._own_name(name, asker)
            return plain_import(name, globals, locals, fromlist, level)

        def own_import_module(name: str, package: str | None = None) -> ModuleType:
            asker = sys._getframe(1).f_code.co_filename
            if is_user_file(asker) and not name.startswith("."):
                name = self._own_name(name, asker)
            return import_module(name, package)

        def own_get_code(loader: SourceFileLoader, name: str) -> CodeType | None:
            path = os.path.join(os.getcwd(), loader.path) if loader.path[0] != "/" else loader.path
            return get_code(loader, name) if is_installed(path) else self._compile(path)

        return own_import, own_import_module, own_get_code

    def _compile(self, path: str) -> CodeType:
        with open(path, "rb") as file:
            source = file.read()
        self._watcher.compiled(path, source)
        try:
            return compile(source, path, "exec", dont_inherit=True)
        except (SyntaxError, ValueError):
            text = source.decode("utf-8-sig", errors="replace").replace("\r\n", "\n")
            problem = _NOT_UTF_8 if "\0" in text else git_accident(text)
            if problem:
                raise StageError(f"{workspace_path(self._root, path)}: {problem}") from None
            raise


def _take_modules(before: set[str]) -> dict[str, ModuleType]:
    """Remove the user's modules that have been imported since `before`."""
    # A namespace package works out its folders from its parent's, so all are listed before any is removed.
    names = [name for name in sys.modules.keys() - before if _is_users(sys.modules[name])]
    return {name: sys.modules.pop(name) for name in names}


def _assign(plain_import: Any, import_module: Any, get_code: Any) -> None:
    builtins.__import__ = plain_import
    importlib.import_module = import_module
    SourceFileLoader.get_code = get_code  # type: ignore[method-assign]


def _respec(name: str, origin: str | None, locations: Sequence[str] | None) -> ModuleSpec:
    loader = SourceFileLoader(name, origin) if origin and origin.lower().endswith(".py") else None
    spec = (origin and spec_from_file_location(name, origin, loader=loader)) or ModuleSpec(name, None)
    spec.submodule_search_locations = None if locations is None else list(locations)
    return spec


def _is_users_spec(spec: ModuleSpec) -> bool:
    return any(map(is_user_file, places_of(spec)))


def _is_users(module: ModuleType) -> bool:
    spec = getattr(module, "__dict__", {}).get("__spec__")
    return isinstance(spec, ModuleSpec) and _is_users_spec(spec)


def _asked_by_user(frame: FrameType | None) -> bool:
    our_hooks = (__name__, "modelmake.core.worker.own_code")
    import_system = ("importlib", "_frozen_importlib", "pkgutil", "functools", *our_hooks)
    while frame and frame.f_globals.get("__name__", "").startswith(import_system):
        frame = frame.f_back
    return frame is not None and is_user_file(frame.f_code.co_filename)
