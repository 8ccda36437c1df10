"""Garbage collection of a remote that is a folder. Other machines may be writing to it, without locks."""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from modelmake.core.base.hashing import hash_json
from modelmake.core.cache.gc.inventory import Inventory, Item, last_used, statuses
from modelmake.core.remote import record_format
from modelmake.core.remote.blob_format import MALFORMED
from modelmake.core.remote.client import path_of

_LONGEST_UPLOAD = 3600


def inventory(folder: Path) -> Inventory:
    now = time.time()
    records, latest, reads, data = (
        statuses(folder.glob(path_of(section, "*"))) for section in ("records", "latest", "reads", "data")
    )

    def load(section: str, name: str, parse: Callable[[Any], Any]) -> Any:
        with suppress(OSError, *MALFORMED):
            data = (folder / path_of(section, name)).read_bytes()
            return parse(record_format.decode_document(section, name, data, ""))
        return None

    def needs(record: str) -> Iterator[Path]:
        if entry := load("records", record, record_format.RemoteRecord.from_json):
            parts = [part for pack in entry.packed.packs for part in pack.parts]
            listed_sets = load("reads", entry.key, record_format.listed_sets_from) or ()
            parts += [listed.read_set for listed in listed_sets]
            yield folder / path_of("reads", entry.key)
            yield from (folder / path_of("data", part.digest) for part in parts)

    files = records | latest | reads | data
    items = [Item(p, last_used(files[p]), list(needs(p.name))) for p in filter(_is_in_place, records)]
    count = len(items)
    items += [Item(path, last_used(files[path])) for path in filter(_is_in_place, latest)]
    return Inventory(folder, files, items, count, now, now - _LONGEST_UPLOAD)


def _is_in_place(path: Path) -> bool:
    """Whether a file is a finished document. One that is being written has a shorter name."""
    return len(path.name) == len(hash_json(None))
