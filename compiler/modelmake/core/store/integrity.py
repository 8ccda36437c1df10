"""`compile cache verify`: checks a whole store against its hashes."""

from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from modelmake.core.base.errors import DamageError
from modelmake.core.store.blobs import Store
from modelmake.core.store.records import load_entry


@dataclass
class Integrity:
    """The numbers of blobs and records that were checked, and the faults that were found."""

    blobs: int = 0
    records: int = 0
    faults: dict[Path, str] = field(default_factory=dict)


def check_integrity(store: Store) -> Integrity:
    """Find what is damaged and remove it, so that builds make it again."""
    result = Integrity()
    intact = set()
    # Records are listed first, and their blobs are older than they, so a running build raises no alarm.
    records = store.entries("records")
    for path in store.entries("blobs"):
        result.blobs += 1
        if store.is_intact(path.name):
            intact.add(path.name)
        else:
            result.faults[path] = "does not match its hash"
    for path in store.entries("reads"):
        if load_entry(store, "reads", path.name) is None:
            result.faults[path] = "is damaged"
    for path in records:
        result.records += 1
        if (record := load_entry(store, "records", path.name)) is None:
            result.faults[path] = "is damaged"
        elif not all(_is_whole(store, b, intact, record.get("lazy")) for b in record["outputs"].values()):
            result.faults[path] = "names a blob that is missing or damaged"
    # What garbage collection has removed meanwhile is no fault.
    result.faults = {path: fault for path, fault in result.faults.items() if path.exists()}
    for path in result.faults:
        with suppress(OSError):
            path.unlink()
    return result


def _is_whole(store: Store, bundle: str, intact: set[str], lazy: bool) -> bool:
    try:
        return all(lazy or blob.hash in intact for blob in store.bundle(bundle).blobs())
    except DamageError:
        return False
