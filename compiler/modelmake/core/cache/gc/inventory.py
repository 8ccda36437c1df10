"""What a store or a folder remote holds, and the removal of what was used least recently."""

import os
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

CLOCK_SKEW = 300
"""How far a file server's clock may be ahead of ours."""


class Item(NamedTuple):
    """A file and those that it needs, which are kept or removed together. Items may share files."""

    path: Path
    used: float
    needs: Iterable[Path] = ()
    in_use: bool = False


@dataclass(frozen=True)
class Collected:
    """What a collection removed, and what it left."""

    files: int
    size: int
    size_left: int


@dataclass(frozen=True)
class Inventory:
    """All the files of a cache, and the items that need them."""

    folder: Path
    files: Mapping[Path, os.stat_result]
    items: Sequence[Item]
    records: int
    busy_since: float
    """What was written or used after this may belong to a running build, and stays whatever the limits."""
    loose_since: float
    """A file that no item needs stays if it is newer than this, since its record may be on the way."""
    skew: float = CLOCK_SKEW
    """How far in the future a file of a running build may be dated."""

    @property
    def size(self) -> int:
        return sum(map(disk_size, self.files.values()))

    def collect(self, max_size: int | None, max_age: float | None) -> Collected:
        kept = self._kept(max_size, max_age)
        # Records go before what they name, so that stopping half-way leaves none that cannot be restored.
        doomed = dict.fromkeys(p for p in (*(i.path for i in self.items), *self.files) if p not in kept)
        removed = [disk_size(self.files[path]) for path in doomed if self._remove(path)]
        return Collected(len(removed), sum(removed), self.size - sum(removed))

    def _kept(self, max_size: int | None, max_age: float | None) -> set[Path]:
        needed = {path for item in self.items for path in (item.path, *item.needs)}
        kept = {
            path
            for path, status in self.files.items()
            if last_used(status, self.skew) >= (self.busy_since if path in needed else self.loose_since)
        }
        size = sum(disk_size(self.files[path]) for path in kept)
        oldest = 0.0 if max_age is None else time.time() - max_age
        for item in sorted(self.items, key=lambda item: (self._is_busy(item), item.used), reverse=True):
            added = {path for path in (item.path, *item.needs) if path in self.files} - kept
            size += sum(disk_size(self.files[path]) for path in added)
            if not self._is_busy(item) and (item.used < oldest or (max_size is not None and size > max_size)):
                break
            kept |= added
        return kept

    def _is_busy(self, item: Item) -> bool:
        return item.in_use or last_used(self.files[item.path], self.skew) >= self.busy_since

    def _remove(self, path: Path) -> bool:
        """Remove a file, unless a build has used it since it was listed."""
        with suppress(FileNotFoundError):
            if path.lstat().st_mtime_ns == self.files[path].st_mtime_ns:
                path.unlink()
                return True
        return False


def disk_size(status: os.stat_result) -> int:
    """The space that a file takes, in whole blocks. Some file systems count those only after a while."""
    return max(status.st_blocks * 512, status.st_size)


def last_used(status: os.stat_result, skew: float = CLOCK_SKEW) -> float:
    """When a file was last written or used. A date in the future is wrong, and counts as the oldest."""
    return status.st_mtime if status.st_mtime <= time.time() + skew else 0


def statuses(paths: Iterable[Path]) -> dict[Path, os.stat_result]:
    found = {}
    for path in paths:
        with suppress(OSError):
            if not path.is_dir():
                found[path] = path.lstat()
    return found
