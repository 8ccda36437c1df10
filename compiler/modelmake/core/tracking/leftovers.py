"""What a step leaves behind, outside `out`.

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
        """If the step made `path`, the reads and values that stand for a look at it. Ask at its end."""
        folder, name = os.path.split(path)
        return dict.fromkeys(self._tree(path), "") if name in self._names.get(folder, ()) else {}

    def listing(self, read: Read, path: str, value: str | None) -> dict[Read, str]:
        """Likewise for the listing of a folder, if all that has changed in it is what the step made."""
        names = sorted(name for name in self._names.get(path, ()) if os.path.lexists(f"{path}/{name}"))
        rest = RestListingRead.of_parts(read, names)
        if not names or not value or rest.observe_at(path) != value:
            return {}
        return {rest: value} | {left: "" for name in names for left in self._tree(f"{path}/{name}")}

    def _tree(self, path: str) -> Iterator[Read]:
        kind: type[PathRead] = (
            LinkRead if os.path.islink(path) else ListingRead if os.path.isdir(path) else FileRead
        )
        if path not in self._reads:
            read = kind.of(workspace_path(self._root, path))
            self._reads[path] = LeftoverRead.of_parts(read, read.observe_at(path))
        yield self._reads[path]
        with suppress(OSError):
            for name in set(os.listdir(path) if kind is ListingRead else ()) - {"__pycache__"}:
                yield from self._tree(f"{path}/{name}")
