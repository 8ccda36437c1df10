"""A change to some paths, and whether it can alter the value of a read. When in doubt, it can."""

import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from modelmake.core.base.paths import files_under, workspace_path
from modelmake.core.inputs.module_paths import BASE, OWN_FOLDER, base_path
from modelmake.core.inputs.reads import parts_of


class ChangedPaths:
    """`edited` files were there before and still are. `moved` paths may also have appeared or vanished.

    Both are absolute. `pins` are the locations whose pins have changed, or None if any may have.
    """

    def __init__(
        self, root: Path, moved: Iterable[str], edited: Iterable[str] = (), pins: Collection[str] | None = ()
    ) -> None:
        self._root = root
        self._pins = pins
        self._ways: dict[str, tuple[str, ...]] = {}
        self._causes: dict[str, str | None] = {}
        appeared = dict.fromkeys(place for path in moved for place in self._spellings(path))
        self._paths = appeared | dict.fromkeys(place for path in edited for place in self._spellings(path))
        self._entries: dict[str, dict[str, str]] = {}
        """For a folder, the names in it that may be new or gone, each with the path that says so."""
        for path in appeared:
            for entry in _upward(path):
                folder, name = os.path.split(entry)
                names = self._entries.setdefault(folder, {})
                if name in names or (entry != path and self._has_other_file(entry, appeared)):
                    break
                names[name] = path

    def cause(self, read: str) -> str | None:
        """What in the change reaches a read, in words."""
        if read not in self._causes:
            kind, _, name = read.partition(":")
            if kind == "pin":
                moved = self._pins is None or name in self._pins
                self._causes[read] = f"the pin of {name} changed" if moved else None
            else:
                path = next(self._reaching(read), None)
                self._causes[read] = path and f"{workspace_path(self._root, path)} changed"
        return self._causes[read]

    def _reaching(self, read: str) -> Iterator[str]:
        kind, _, name = read.partition(":")
        match kind:
            case "file" | "module" | "config" | "size" | "exists" | "link":
                yield from self._at(name)
            case "listing":
                yield from self._at(name)
                yield from self._entries.get(self._way(name)[-1], {}).values()
            case "matches":
                yield from self._matching(name)
            case "modelmake":
                yield from self._matching(OWN_FOLDER)
            case "twin":
                original, relative = parts_of(read)
                yield from self._reaching(f"{original.partition(':')[0]}:{relative}")
            case "import":
                yield from self._shadowing(*parts_of(read))

    def _at(self, name: str) -> Iterator[str]:
        """The changes to a path itself, to a link on the way to it, or to a folder that holds it."""
        for place in self._way(name):
            yield from (path for path in _upward(place) if path in self._paths)
            folder, last = os.path.split(place)
            if path := self._entries.get(folder, {}).get(last):
                yield path

    def _matching(self, pattern: str) -> Iterator[str]:
        parts = pattern.split("/")
        wild = next((n for n, part in enumerate(parts) if set(part) & set("*?[")), len(parts))
        # A name with a bracket in it is also a plain path.
        for count in dict.fromkeys([wild, len(parts)]):
            start = "/".join(parts[:count])
            yield from self._at(start)
            folder = self._way(start)[-1]
            for path in self._paths:
                below = path.removeprefix(f"{folder}/")
                if below != path and _may_match(below.split("/"), parts[count:], os.path.isdir(path)):
                    yield path

    def _shadowing(self, module: str, search: Sequence[str]) -> Iterator[str]:
        """The new or deleted files that could make an import find something else."""
        for entry in (folder for given in search for folder in (base_path() if given == BASE else [given])):
            folder = self._way(entry)[-1]
            for parent, stem in ((folder, module), (f"{folder}/{module}", "__init__")):
                for name, path in self._entries.get(parent, {}).items():
                    if name == stem or (
                        name.startswith(f"{stem}.") and name.endswith((".py", ".pyc", ".so"))
                    ):
                        yield path

    def _has_other_file(self, folder: str, changed: Collection[str]) -> bool:
        try:
            return any(os.path.join(folder, name) not in changed for name in files_under(folder))
        except OSError:
            return False

    def _spellings(self, path: str) -> tuple[str, str]:
        folder, name = os.path.split(path)
        return os.path.normpath(os.path.join(self._way(folder)[-1], name)), self._way(path)[-1]

    def _way(self, name: str) -> tuple[str, ...]:
        """Each link that is followed to reach a path, and then where it really is."""
        path = os.path.join(self._root, name)
        if path not in self._ways:
            self._ways[path] = (path,)  # It also ends a loop of links.
            parent, last = os.path.split(path)
            if parent != path:
                *links, folder = self._way(parent)
                place = os.path.normpath(os.path.join(folder, last))
                beyond = self._way(os.path.join(folder, os.readlink(place))) if os.path.islink(place) else ()
                self._ways[path] = (*links, place, *beyond)
        return self._ways[path]


def _may_match(parts: Sequence[str], pattern: Sequence[str], is_folder: bool) -> bool:
    """Whether a path is a match, lies in a folder that is one, or is a folder that could hold one."""
    if not pattern or not parts:
        return not pattern or is_folder
    if pattern[0] == "**":
        return _may_match(parts, pattern[1:], is_folder) or _may_match(parts[1:], pattern, is_folder)
    return fnmatchcase(parts[0], pattern[0]) and _may_match(parts[1:], pattern[1:], is_folder)


def _upward(path: str) -> Iterator[str]:
    while path != (parent := os.path.dirname(path)):
        yield path
        path = parent
