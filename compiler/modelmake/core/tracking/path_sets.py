"""Sets of paths that answer which lie inside which, in a time that does not grow with their size."""

import os
from collections import Counter
from collections.abc import Iterator


class FolderSet:
    """Folders by their absolute, normalized paths. A step may make a temporary one for each of its files."""

    def __init__(self) -> None:
        self._folders: set[str] = set()
        self._on_the_way: set[str] = {"/"}

    def add(self, folder: str) -> None:
        if not self.holding(folder):
            self._folders.add(folder)
            self._on_the_way.update(steps(folder))

    def holding(self, path: str) -> str | None:
        """The outermost of the folders that is `path` or has it inside."""
        for step in steps(path):
            if step in self._folders:
                return step
            if step not in self._on_the_way:
                break
        return None

    def has_one_within(self, path: str) -> bool:
        return bool(self._folders) and path in self._on_the_way


class PathTree:
    """Absolute, normalized paths, each held as many times as it was added, and found by their folders."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._entries: dict[str, set[str]] = {}

    def add(self, path: str) -> None:
        self._counts[path] += 1
        while (parent := os.path.dirname(path)) != path and path not in self._entries.get(parent, ()):
            self._entries.setdefault(parent, set()).add(path)
            path = parent

    def remove(self, path: str) -> None:
        self._counts[path] -= 1

    def within(self, folder: str) -> set[str]:
        """The paths that are `folder` or lie below it."""
        below = [folder]
        for path in below:
            below += self._entries.get(path, ())
        return {path for path in below if self._counts[path]}


def steps(path: str) -> Iterator[str]:
    """The folders on the way to a path, from the top, and then the path."""
    end = 0
    while (end := path.find("/", end + 1)) > 0:
        yield path[:end]
    yield path
