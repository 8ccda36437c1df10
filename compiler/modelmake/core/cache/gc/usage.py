"""Notes which targets each build asks for, and that it is running, at the price of a few system calls.

A no-op opens no record, so it cannot mark them as used. The collector finds them from this note instead,
through the checkout's index.
"""

import fcntl
import json
import os
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

from modelmake.core.base.hashing import encode, hash_json
from modelmake.core.cache.last_results import last_record, name_of
from modelmake.core.graph.target import TargetNode
from modelmake.core.store.blobs import Store
from modelmake.core.store.index import Index


class Use(NamedTuple):
    path: Path
    time: float
    running: bool
    records: Sequence[str]


class Usage:
    """Hold it for as long as the build runs. A store that cannot be written goes without."""

    def __init__(self, store: Store, state_folder: Path, goals: Sequence[TargetNode]) -> None:
        self._descriptor: int | None = None
        targets = [(goal.name, goal.rule, len(goal.actions)) for goal in goals]
        path = store.path("uses", hash_json([str(state_folder), targets]))
        with suppress(OSError):
            if not path.exists():
                actions = [name_of(action) for goal in goals for action in goal.actions]
                store.write(path, encode([str(state_folder), actions]))
            self._descriptor = os.open(path, os.O_RDONLY)
            fcntl.flock(self._descriptor, fcntl.LOCK_SH)
            os.utime(path)

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)


def is_held(path: Path) -> bool:
    """Whether some process has a lock on this file."""
    try:
        with open(path, "rb") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def uses(store: Store) -> Iterator[Use]:
    for path in store.entries("uses"):
        with suppress(OSError):
            yield Use(path, path.stat().st_mtime, is_held(path), _records(path))


def _records(note: Path) -> list[str]:
    with suppress(ValueError, TypeError):
        folder, actions = json.loads(note.read_bytes())
        with closing(Index(Path(folder), create=False)) as index:
            return [record for action in actions if (record := last_record(index, action))]
    return []
