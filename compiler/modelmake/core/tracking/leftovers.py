"""The files and folders that a step leaves behind, outside `out`.

`cp`, a linker and a library with a cache all look for a file before they make it. The next build finds the
file, and would take that for a change. So the result also holds while the file is just as the step left it.
"""

import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from modelmake.core.base.paths import workspace_path
from modelmake.core.inputs.reads import Read
from modelmake.core.inputs.reads.files import FileRead, LinkRead, ListingRead, PathRead
from modelmake.core.inputs.reads.leftovers import LeftoverRead, RestListingRead


class Leftovers:
    """The paths that were not there until the step made them. They are absolute and normalized."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._names: defaultdict[str, set[str]] = defaultdict(set)
        self._reads: dict[str, Read] = {}

    def add(self, path: str) -> None:
        folder, name = os.path.split(path)
        self._names[folder].add(name)

    def as_left(self, path: str) -> dict[Read, str]:
        """The reads and values that replace a read of `path`, if the step made it. Ask at the step's end."""
        folder, name = os.path.split(path)
        return dict.fromkeys(self._tree(path), "") if name in self._names.get(folder, ()) else {}

    def listing(self, read: Read, path: str, value: str | None) -> dict[Read, str]:
        """The reads and values that replace a folder's listing, if the step made all that is new there."""
        names = sorted(name for name in self._names.get(path, ()) if os.path.lexists(f"{path}/{name}"))
        rest = RestListingRead.of_parts(read, names)
        if not names or not value or rest.observe_at(path) != value:
            return {}
        return {rest: value} | {left: "" for name in names for left in self._tree(f"{path}/{name}")}

    def _tree(self, path: str) -> Iterator[Read]:
        """The reads that stand for a path and all below it, as they are now."""
        kind: type[PathRead] = FileRead
        if os.path.islink(path):
            kind = LinkRead
        elif os.path.isdir(path):
            kind = ListingRead
        if path not in self._reads:
            read = kind.of(workspace_path(self._root, path))
            self._reads[path] = LeftoverRead.of_parts(read, read.observe_at(path))
        yield self._reads[path]
        if kind is ListingRead:
            with suppress(OSError):
                for name in set(os.listdir(path)) - {"__pycache__"}:
                    yield from self._tree(f"{path}/{name}")
