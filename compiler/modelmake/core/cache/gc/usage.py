"""Notes which actions each build needs, and that it is running, so that garbage collection spares them.

A no-op opens no record, so it cannot mark them as used. They are found from this note instead, through the
checkout's index.
"""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from modelmake.core.base.hashing import encode, hash_json
from modelmake.core.base.locks import is_locked, locked
from modelmake.core.cache.last_results import last_record
from modelmake.core.graph.target import TargetNode
from modelmake.core.store.blobs import Store
from modelmake.core.store.index import Index


class Use(NamedTuple):
    """The records that a build uses, and whether it is running. The file is dated at its last start."""

    path: Path
    status: os.stat_result
    running: bool
    records: Sequence[str]


@contextmanager
def using(store: Store, state_folder: Path, targets: Sequence[TargetNode]) -> Iterator[None]:
    """Note that a build of `targets` is running. If the store cannot be written, nothing is noted."""
    names = [(target.name, target.rule, len(target.actions)) for target in targets]
    path = store.path("uses", hash_json([str(state_folder), names]))
    with ExitStack() as stack:
        with suppress(OSError):
            if not path.exists():
                actions = [action.name for target in targets for action in target.actions]
                store.write(path, encode([str(state_folder), actions]))
            stack.enter_context(locked(path, shared=True))
            os.utime(path)
        yield


def uses(store: Store) -> Iterator[Use]:
    for path in store.entries("uses"):
        with suppress(OSError):
            yield Use(path, path.stat(), is_locked(path), _records(path))


def _records(note: Path) -> list[str]:
    with suppress(ValueError, TypeError):
        folder, actions = json.loads(note.read_bytes())
        with closing(Index(Path(folder), create=False)) as index:
            return [record for action in actions if (record := last_record(index, action))]
    return []
