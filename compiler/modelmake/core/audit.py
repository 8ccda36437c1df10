"""Checks a whole store against its hashes."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from modelmake.core.errors import DamageError
from modelmake.core.records import load_entry
from modelmake.core.store import Store


@dataclass
class Audit:
    blobs: int = 0
    records: int = 0
    faults: dict[Path, str] = field(default_factory=dict)


def audit(store: Store) -> Audit:
    """Find what is damaged and remove it, so that builds make it again."""
    result = Audit()
    intact = set()
    # Records are listed first, and their blobs are older than they, so a running build raises no alarm.
    records = list(_entries(store, "records"))
    for path in _entries(store, "blobs"):
        result.blobs += 1
        if store.is_intact(path.name):
            intact.add(path.name)
        else:
            result.faults[path] = "does not match its hash"
    for path in _entries(store, "reads"):
        if load_entry(store, "reads", path.name) is None:
            result.faults[path] = "is damaged"
    for path in records:
        result.records += 1
        if (record := load_entry(store, "records", path.name)) is None:
            result.faults[path] = "is damaged"
        elif not all(_is_whole(store, bundle, intact) for bundle in record["outputs"].values()):
            result.faults[path] = "names a blob that is missing or damaged"
    for path in result.faults:
        with suppress(OSError):
            path.unlink()
    return result


def _entries(store: Store, section: str) -> Iterator[Path]:
    return iter(sorted((store.root / section).glob("*/*")))


def _is_whole(store: Store, bundle: str, intact: set[str]) -> bool:
    try:
        return all(blob.hash in intact for blob in store.bundle(bundle).blobs())
    except DamageError:
        return False
