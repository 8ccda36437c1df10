"""Reads of paths that the step itself made. They hold both where it has never run, and where it has."""

import os
from collections.abc import Iterable

from modelmake.core.inputs.changed_paths import ChangedPaths
from modelmake.core.inputs.reads.base import KINDS, Read
from modelmake.core.inputs.reads.files import ListingRead, PathRead
from modelmake.core.inputs.snapshot import Snapshot


class _AboutPath(Read):
    """A read whose first part is a `PathRead`."""

    def _inner(self) -> Read:
        return KINDS[self.parts[0].partition(":")[0]](self.parts[0])

    def describe_change(self, old: str, new: str) -> str:
        return self._inner().describe_change(old, new)

    def affected_by(self, changes: ChangedPaths) -> Iterable[str]:
        return self._inner().affected_by(changes)

    def paths(self) -> Iterable[str]:
        return self._inner().paths()

    def is_harmless(self, root: str) -> bool:
        return len(self.parts) == 2 and isinstance(read := self._inner(), PathRead) and read.is_harmless(root)


class LeftoverRead(_AboutPath):
    """Whether a path differs from how the step left it.

    Its parts are a read and a value. It is "" while the path is missing, or the read has that value.
    """

    kind = "leftover"

    def observe(self, snapshot: Snapshot) -> str:
        read = self._inner()
        if not os.path.lexists(os.path.join(snapshot.root, read.name)):
            return ""
        return "" if (value := read.observe(snapshot)) == self.parts[1] else value or "no link"


class RestListingRead(_AboutPath):
    """The hash of a folder's entries, less some. Its parts are a `ListingRead` and their names."""

    kind = "rest-listing"

    def observe(self, snapshot: Snapshot) -> str:
        return self.observe_at(os.path.join(snapshot.root, self._inner().name))

    def observe_at(self, path: str) -> str:
        try:
            return ListingRead(self.parts[0]).without(set(self.parts[1]), path)
        except OSError:
            return ""

    def is_harmless(self, root: str) -> bool:
        return super().is_harmless(root) and all(isinstance(name, str) for name in self.parts[1])
