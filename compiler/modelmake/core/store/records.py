"""The store's memory of finished actions.

An action's key selects a short list of read sets: what its earlier runs read. The key and the present
values of one read set name a record of outputs. A lost update to the list costs only a miss.
"""

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, field
from typing import Any, TypeAlias

from modelmake.core.base.errors import DamageError
from modelmake.core.base.frozen import frozen
from modelmake.core.base.hashing import encode, hash_json
from modelmake.core.store.blobs import FORMAT, Store, touch
from modelmake.core.store.bundle import Blob, StoredFile

ReadSet: TypeAlias = dict[str, str]
"""The reads of one run of an action, each with its value."""

_READ_SETS_KEPT = 256

MOST_WARNINGS = 100
LONGEST_WARNING = 4000


@frozen
class Record:
    outputs: Mapping[str, str]
    """The hash of each output's bundle."""
    notes: Mapping[str, str]
    """Why some of the reads were made, for explanations."""
    lazy: bool = False
    """It was made elsewhere. Its bundles are in the store, and their blobs come when they are needed."""
    seconds: float = field(default=0.0, compare=False)
    """How long the action took when it ran, wherever that was. It is no part of the result."""
    warnings: tuple[str, ...] = ()


def bounded(warnings: Iterable[str]) -> tuple[str, ...]:
    """Warnings as a record holds them: each once, and no more or longer than a remote entry may have."""
    cut = (text if len(text) <= LONGEST_WARNING else f"{text[: LONGEST_WARNING - 1]}…" for text in warnings)
    texts = list(dict.fromkeys(cut))
    if len(texts) > MOST_WARNINGS:
        texts[MOST_WARNINGS - 1 :] = [f"and {len(texts) - MOST_WARNINGS + 1} more warnings"]
    return tuple(texts)


def record_name(key: str, read_set: ReadSet) -> str:
    return hash_json([key, read_set])


class Records:
    def __init__(self, store: Store) -> None:
        self._store = store

    def read_sets(self, key: str) -> Iterator[ReadSet]:
        """What the runs with this key read, latest first, with the values that the last of each saw."""
        for _, blob in self._load("reads", key) or ():
            with suppress(DamageError):
                yield json.loads(self._store.read(StoredFile((Blob(*blob),))))

    def get(self, key: str, read_set: ReadSet) -> Record | None:
        name = record_name(key, read_set)
        if not (body := self._load("records", name)):
            return None
        touch(self._store.path("records", name))
        return Record(
            body["outputs"],
            body["notes"],
            lazy=body.get("lazy", False),
            seconds=body.get("seconds", 0.0),
            warnings=tuple(body.get("warnings", ())),
        )

    def put(self, key: str, read_set: ReadSet, record: Record) -> None:
        """The record's bundles must be in the store already, and unless it is lazy, their blobs too."""
        names = hash_json(list(read_set))
        (blob,) = self._store.put(encode(read_set)).pieces
        self._save("records", record_name(key, read_set), {"key": key, **asdict(record)})
        others = [entry for entry in self._load("reads", key) or () if entry[0] != names]
        self._save("reads", key, [[names, blob], *others][:_READ_SETS_KEPT])

    def is_complete(self, record: Record) -> bool:
        """Whether everything that it names is in the store, and whole."""
        try:
            bundles = [self._store.bundle(name) for name in record.outputs.values()]
        except DamageError:
            return False
        return all(self._store.is_intact(blob.hash) for bundle in bundles for blob in bundle.blobs())

    def _save(self, section: str, name: str, body: object) -> None:
        document = {"format": FORMAT, "check": hash_json([name, body]), "body": body}
        self._store.write(self._store.path(section, name), encode(document))

    def _load(self, section: str, name: str) -> Any:
        return load_entry(self._store, section, name)


def load_entry(store: Store, section: str, name: str) -> Any:
    """The body of a record or of a list of read sets, or None if it is missing or damaged."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        document = json.loads(store.path(section, name).read_bytes())
        if document["format"] == FORMAT and document["check"] == hash_json([name, document["body"]]):
            return document["body"]
    return None
