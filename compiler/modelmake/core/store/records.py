"""Records: the action cache, which maps a key and a read set to outputs.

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

ReadSet: TypeAlias = dict[str, str]
"""The reads of one run of an action, each with its value."""

_READ_SETS_KEPT = 256

MOST_WARNINGS = 100
LONGEST_WARNING = 4000


@frozen
class Record:
    """What one run of an action gave."""

    outputs: Mapping[str, str]
    """The hash of each output's bundle."""
    notes: Mapping[str, str]
    """Why some of the reads were made, for explanations."""
    lazy: bool = False
    """Whether it was made elsewhere. Its bundles are in the store, and their blobs are downloaded on need."""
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
    """The records and the lists of read sets in a store."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def read_sets(self, key: str) -> Iterator[ReadSet]:
        """The read sets of the runs with this key, latest first."""
        for _, (blob, _size) in load_entry(self._store, "reads", key) or ():
            with suppress(DamageError):
                yield json.loads(self._store.read_blob(blob))

    def get(self, key: str, read_set: ReadSet) -> Record | None:
        name = record_name(key, read_set)
        if not (body := load_entry(self._store, "records", name)):
            return None
        touch(self._store.path("records", name))
        optional = {f: body[f] for f in ("lazy", "seconds") if f in body}
        return Record(body["outputs"], body["notes"], warnings=tuple(body.get("warnings", ())), **optional)

    def put(self, key: str, read_set: ReadSet, record: Record) -> None:
        """Store a record. Its bundles must be stored already, and unless it is lazy, their blobs too."""
        names = hash_json(list(read_set))
        (blob,) = self._store.put(encode(read_set)).pieces
        self._save("records", record_name(key, read_set), {"key": key, **asdict(record)})
        others = [entry for entry in load_entry(self._store, "reads", key) or () if entry[0] != names]
        self._save("reads", key, [[names, blob], *others][:_READ_SETS_KEPT])

    def is_complete(self, record: Record) -> bool:
        """Whether all of a record's bundles and blobs are in the store, and intact."""
        try:
            bundles = [self._store.bundle(name) for name in record.outputs.values()]
        except DamageError:
            return False
        return all(self._store.is_intact(blob.hash) for bundle in bundles for blob in bundle.blobs())

    def _save(self, section: str, name: str, body: object) -> None:
        document = {"format": FORMAT, "check": hash_json([name, body]), "body": body}
        self._store.write(self._store.path(section, name), encode(document))


def load_entry(store: Store, section: str, name: str) -> Any:
    """The body of a record or of a list of read sets, or None if it is missing or damaged."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        document = json.loads(store.path(section, name).read_bytes())
        if document["format"] == FORMAT and document["check"] == hash_json([name, document["body"]]):
            return document["body"]
    return None
