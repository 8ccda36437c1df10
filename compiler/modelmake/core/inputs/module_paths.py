"""Tells the user's code from what is installed, and finds where an import would come from."""

import os
import sys
from collections.abc import Sequence
from functools import cache
from importlib import machinery
from pathlib import Path

from modelmake.core.base.hashing import MISSING
from modelmake.core.base.paths import workspace_path

INSTALLED = "installed"
BASE = "*"
"""In a search list, it stands for `base_path()`."""

OWN_FOLDER = os.path.normpath(os.path.join(os.path.abspath(__file__), "../../.."))
STANDARD_LIBRARY = os.path.dirname(os.__file__)
_STANDARD_ZIP = os.path.join(os.path.dirname(STANDARD_LIBRARY), "python{}{}.zip".format(*sys.version_info))
_NOT_THE_USERS = (STANDARD_LIBRARY + "/", OWN_FOLDER + "/", _STANDARD_ZIP)
_not_installed: tuple[str, ...] = ()

_LOADERS = (
    (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES),
    (machinery.SourceFileLoader, machinery.SOURCE_SUFFIXES),
    (machinery.SourcelessFileLoader, machinery.BYTECODE_SUFFIXES),
)


@cache
def base_path() -> tuple[str, ...]:
    """`sys.path` without what a script, doit or a test runner put in front of it."""
    given = {os.path.abspath(entry) for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry}
    start = next((i for i, entry in enumerate(sys.path) if entry in (_STANDARD_ZIP, STANDARD_LIBRARY)), 0)
    entries = [entry for i, entry in enumerate(sys.path) if i >= start or entry in given]
    return tuple(dict.fromkeys(os.path.abspath(entry) for entry in entries))


def has_site_folder(path: str) -> bool:
    """Whether a path goes through a folder that is named as those for installed packages are."""
    return "/site-packages/" in path + "/" or "/dist-packages/" in path + "/"


def is_site_path(path: str) -> bool:
    """Whether a path is among the packages that are installed for this Python."""
    if not has_site_folder(path):
        return False
    return f"{path}/".startswith(site_folders()) and not f"{path}/".startswith(_not_installed)


@cache
def site_folders() -> tuple[str, ...]:
    """The folders of installed packages, as given and as real paths, each with a "/" at its end."""
    sites = [entry for entry in base_path() if entry.endswith(("/site-packages", "/dist-packages"))]
    return tuple({f"{form}/" for site in sites for form in (site, os.path.realpath(site))})


def count_as_not_installed(folder: Path) -> None:
    """Keep a workspace, a store or a build folder in site-packages from being taken for a package."""
    global _not_installed
    if is_site_path(str(folder)):
        _not_installed += (f"{folder}/",)
        is_user_file.cache_clear()


def is_installed(path: str) -> bool:
    """Whether a path belongs to Python, to an installed package or to modelmake."""
    folder = f"{path}/"
    return is_site_path(path) or (folder.startswith(_NOT_THE_USERS) and not folder.startswith(_not_installed))


@cache
def is_user_file(filename: str) -> bool:
    """Whether code with this `co_filename` is the user's. Editable installs are."""
    return filename.startswith("/") and not is_installed(filename)


def places_of(spec: machinery.ModuleSpec) -> list[str]:
    """A module's file, or the folders of a namespace package."""
    places = [spec.origin] if spec.has_location else list(spec.submodule_search_locations or ())
    return [place for place in places if place]


class Locator:
    """Finds modules as the import system would, without importing them."""

    def __init__(self, root: Path) -> None:
        count_as_not_installed(root)
        self._root = root
        self._finders: dict[str, machinery.FileFinder] = {}
        self._base: dict[str, list[machinery.ModuleSpec | None]] = {}

    def describe(self, name: str, search: Sequence[str]) -> str:
        """Where a module is found: its paths in the workspace, INSTALLED or MISSING."""
        spec = self.find(name, search)
        if spec is None:
            return MISSING
        own = [workspace_path(self._root, place) for place in places_of(spec) if not is_installed(place)]
        return ", ".join(own) or INSTALLED

    def find(self, name: str, search: Sequence[str]) -> machinery.ModuleSpec | None:
        """Find the module `name`, which has no dots, in `search`: workspace paths, and perhaps BASE."""
        top_level = BASE in search
        if top_level and (spec := _built_in(name)):
            return spec
        portions: list[str] = []
        for entry in search:
            specs = self._in_base(name) if entry == BASE else [self._in(entry, name)]
            for spec in filter(None, specs):
                if spec.loader:
                    return spec
                portions += [p for p in spec.submodule_search_locations or () if p not in portions]
        if portions:
            spec = machinery.ModuleSpec(name, None)
            spec.submodule_search_locations = portions
            return spec
        return _from_hooks(name) if top_level else None

    def _in(self, folder: str, name: str) -> machinery.ModuleSpec | None:
        if folder not in self._finders:
            # Python's own finder has listed the installed modules already, and lists them again on a change.
            finder = sys.path_importer_cache.get(folder) if folder in base_path() else None
            if not (isinstance(finder, machinery.FileFinder) and is_installed(folder)):
                finder = machinery.FileFinder(str(self._root / folder), *_LOADERS)
            self._finders[folder] = finder
        return self._finders[folder].find_spec(name)

    def _in_base(self, name: str) -> list[machinery.ModuleSpec | None]:
        """Find a module among the installed ones. Every project asks the same, so this is cached."""
        if name not in self._base:
            self._base[name] = [spec for folder in base_path() if (spec := self._in(folder, name))]
        return self._base[name]


def _built_in(name: str) -> machinery.ModuleSpec | None:
    return machinery.BuiltinImporter.find_spec(name) or machinery.FrozenImporter.find_spec(name)


def _from_hooks(name: str) -> machinery.ModuleSpec | None:
    """Find a module through the finders that editable installs add after Python's."""
    hooks = sys.meta_path[sys.meta_path.index(machinery.PathFinder) + 1 :]
    return next((spec for hook in hooks if (spec := hook.find_spec(name, None))), None)
