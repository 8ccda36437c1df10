"""Takes stock of a remote that is a folder. Other machines may be writing to it, and show no lock."""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from modelmake.core.hashing import hash_json
from modelmake.core.remote import entries
from modelmake.core.remote.line import path_of
from modelmake.core.remote.parcel import MALFORMED
from modelmake.core.upkeep.inventory import Inventory, Item, statuses

_LONGEST_UPLOAD = 3600


def inventory(folder: Path) -> Inventory:
    now = time.time()
    records, latest, reads, data = (
        statuses(folder.glob(path_of(section, "*"))) for section in ("records", "latest", "reads", "data")
    )

    def load(section: str, name: str, parse: Callable[[Any], Any]) -> Any:
        with suppress(OSError, *MALFORMED):
            return parse(entries.unseal(section, name, (folder / path_of(section, name)).read_bytes(), ""))
        return None

    def needs(record: str) -> Iterator[Path]:
        if entry := load("records", record, entries.Entry.from_json):
            parts = [part for crate in entry.parcel.crates for part in crate.parts]
            parts += [
                read_set.readings for read_set in load("reads", entry.key, entries.read_sets_from) or ()
            ]
            yield folder / path_of("reads", entry.key)
            yield from (folder / path_of("data", part.digest) for part in parts)

    files = records | latest | reads | data
    items = [Item(p, files[p].st_mtime, list(needs(p.name))) for p in filter(_is_in_place, records)]
    count = len(items)
    items += [Item(path, files[path].st_mtime) for path in filter(_is_in_place, latest)]
    return Inventory(folder, files, items, count, now, now - _LONGEST_UPLOAD)


def _is_in_place(path: Path) -> bool:
    """A document is written beside its place, under a shorter name."""
    return len(path.name) == len(hash_json(None))
