"""A set of changed paths, and which of them can alter a path, a folder's entries or a glob's matches.

Symbolic links are followed. In doubt, a path counts as altering.
"""

import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path

from modelmake.core.base.errors import UsageError
from modelmake.core.base.paths import files_under


class ChangedPaths:
    """The paths that a commit or a user changed, all absolute.

    `edited` files were there before and still are. `moved` paths may also have appeared or vanished.
    `pins` are the downloads whose pins changed, or None if any may have.
    """

    def __init__(
        self, root: Path, moved: Iterable[str], edited: Iterable[str] = (), pins: Collection[str] | None = ()
    ) -> None:
        self.pins = pins
        self.root = root
        self._routes: dict[str, tuple[str, ...]] = {}
        appeared = dict.fromkeys(place for path in moved for place in self._spellings(path))
        self._appeared = appeared
        self.paths = appeared | dict.fromkeys(place for path in edited for place in self._spellings(path))
        self._entries: dict[str, dict[str, str]] = {}
        has_other_file = cache(lambda folder: _has_other_file(folder, appeared))
        for path in appeared:
            for entry in _upward(path):
                folder, name = os.path.split(entry)
                names = self._entries.setdefault(folder, {})
                if name in names or (entry != path and has_other_file(entry)):
                    break
                names[name] = path

    def earlier(self, path: str) -> bytes | None:
        """The earlier content of a changed file. None if that is not known, as in this base class."""
        return None

    def alters(self, path: str, parse: Callable[[bytes], object], *, may_be_absent: bool = False) -> bool:
        """Whether the change to a file can alter what `parse` makes of it. A comment may not.

        With `may_be_absent`, no file is the same as an empty one.
        """
        if (path in self._appeared and not may_be_absent) or (before := self.earlier(path)) is None:
            return True
        try:
            return parse(before) != parse(Path(path).read_bytes() if os.path.lexists(path) else b"")
        except (OSError, ValueError, UsageError):
            return True

    def entries(self, folder: str) -> Mapping[str, str]:
        """The names in a folder that may be new or gone, each with the changed path that says so."""
        return self._entries.get(self._route(folder)[-1], {})

    def at(self, name: str) -> Iterator[str]:
        """The changes to a path itself, to a link on the way to it, or to a folder that holds it."""
        for place in self._route(name):
            yield from (path for path in _upward(place) if path in self.paths)
            folder, last = os.path.split(place)
            if path := self._entries.get(folder, {}).get(last):
                yield path

    def matching(self, pattern: str) -> Iterator[str]:
        """The changes that can alter what a glob or a folder stands for."""
        parts = pattern.split("/")
        wild = next((n for n, part in enumerate(parts) if set(part) & set("*?[")), len(parts))
        # A name with a bracket in it is also a plain path.
        for count in dict.fromkeys([wild, len(parts)]):
            start = "/".join(parts[:count])
            yield from self.at(start)
            folder = self._route(start)[-1]
            for path in self.paths:
                below = path.removeprefix(f"{folder}/")
                if below != path and _may_match(below.split("/"), parts[count:], os.path.isdir(path)):
                    yield path

    def _spellings(self, path: str) -> tuple[str, str]:
        """A path with the links in its folder resolved, and with its own resolved too."""
        folder, name = os.path.split(path)
        return os.path.normpath(os.path.join(self._route(folder)[-1], name)), self._route(path)[-1]

    def _route(self, name: str) -> tuple[str, ...]:
        """The links that are followed to reach a path, and last its real path."""
        path = os.path.join(self.root, name)
        if path not in self._routes:
            self._routes[path] = (path,)  # This also ends a loop of links.
            parent, last = os.path.split(path)
            if parent != path:
                *links, folder = self._route(parent)
                place = os.path.normpath(os.path.join(folder, last))
                beyond = (
                    self._route(os.path.join(folder, os.readlink(place))) if os.path.islink(place) else ()
                )
                self._routes[path] = (*links, place, *beyond)
        return self._routes[path]


def _has_other_file(folder: str, changed: Collection[str]) -> bool:
    try:
        return any(os.path.join(folder, name) not in changed for name in files_under(folder))
    except OSError:
        return False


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
