"""Garbage collection of a store. It spares what running builds use."""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from modelmake.core.base.errors import DamageError
from modelmake.core.base.locks import is_locked
from modelmake.core.base.scratch import sweep
from modelmake.core.cache.gc.inventory import (
    CLOCK_SKEW,
    Collected,
    Inventory,
    Item,
    disk_size,
    last_used,
    statuses,
)
from modelmake.core.cache.gc.usage import uses
from modelmake.core.store.blobs import Store
from modelmake.core.store.records import load_entry

_DAY = 86_400
# A file's time can lag behind the clock by a tick.
_TICK = 0.02
# Going some way below the bound saves collecting again after the very next build.
_SHARE_KEPT = 0.9


def inventory(store: Store) -> Inventory:
    now = time.time()
    notes = sorted(uses(store), key=lambda use: last_used(use.status))
    owners = statuses(lock for lock in (store.root / "tmp").glob("*.lock") if is_locked(lock))
    running = [*(use.status for use in notes if use.running), *owners.values()]
    busy_since = min([now, *(status.st_mtime for status in running)]) - _TICK
    used = {record: last_used(use.status) for use in notes for record in use.records}
    in_use = {record for use in notes if use.running for record in use.records}

    records = statuses(store.entries("records"))
    downloads = statuses(path for path in (store.root / "partial").glob("*") if not path.suffix)
    versions = [path.with_suffix(".version") for path in downloads]
    files = records | downloads | statuses([*store.entries("reads"), *store.entries("blobs"), *versions])

    @cache
    def bundle_files(name: str) -> list[Path]:
        with suppress(DamageError):
            return [store.path("blobs", n) for n in (name, *(b.hash for b in store.bundle(name).blobs()))]
        return []

    def needs(record: str) -> Iterator[Path]:
        body = load_entry(store, "records", record) or {}
        for bundle in body.get("outputs", {}).values():
            yield from bundle_files(bundle)
        if key := body.get("key"):
            yield store.path("reads", key)
            yield from (store.path("blobs", blob[0]) for _, blob in load_entry(store, "reads", key) or ())

    items = [
        Item(
            path, max(last_used(status), used.get(path.name, 0)), list(needs(path.name)), path.name in in_use
        )
        for path, status in records.items()
    ]
    items += [
        Item(path, last_used(status), [path.with_suffix(".version")], is_locked(path.with_suffix(".lock")))
        for path, status in downloads.items()
    ]
    skew = CLOCK_SKEW if running else _TICK
    return Inventory(store.folder, files, items, len(records), busy_since, busy_since, skew)


def collect(store: Store, max_size: int | None, max_age: float | None) -> Collected:
    _remove_leftovers(store)
    collected = inventory(store).collect(max_size, max_age)
    if store.root.exists():
        store.write(_size_file(store), b"%d\n" % collected.size_left)
    return collected


def enforce_bound(store: Store, bound: int) -> None:
    """Collect garbage if the store has outgrown `bound`. Call it after a build that added to the store.

    Measuring a large store takes a while, so builds add up what they may have written, and it is measured
    only when that passes the bound. The sum misses what killed builds wrote, so it lasts only a day.
    """
    size_file = _size_file(store)
    with suppress(OSError, ValueError):
        status = size_file.stat()
        with open(size_file, "ab") as file:
            file.write(b"%d\n" % store.added)
        os.utime(size_file, ns=(status.st_atime_ns, status.st_mtime_ns))
        if time.time() - last_used(status) < _DAY and sum(map(int, size_file.read_bytes().split())) <= bound:
            return
    with suppress(OSError):
        size = sum(map(disk_size, statuses(store.root.glob("*/*/*")).values()))
        if size > bound:
            collect(store, int(bound * _SHARE_KEPT), None)
        else:
            store.write(size_file, b"%d\n" % size)


def _size_file(store: Store) -> Path:
    return store.root / "size"


def _remove_leftovers(store: Store) -> None:
    """Remove what builds that have ended left behind."""
    with suppress(OSError):
        sweep(store.root / "tmp")
    notes = [use.path for use in uses(store) if not use.records]
    locks = [*store.entries("locks"), *store.root.glob("partial/*.lock")]
    for path, status in statuses([*notes, *locks, *store.root.glob("tmp/*")]).items():
        if time.time() - last_used(status) > _DAY and not is_locked(path):
            path.unlink(missing_ok=True)
