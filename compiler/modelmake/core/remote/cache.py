"""The remote as a build sees it: records to look up, blobs to fetch, and a place to publish results."""

import json
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from modelmake.core.action import Action
from modelmake.core.bundle import Blob
from modelmake.core.events import Listener
from modelmake.core.hashing import encode, hash_json
from modelmake.core.history import Resolution
from modelmake.core.keys import Facts
from modelmake.core.reads import Readings
from modelmake.core.records import Record, Records, record_name
from modelmake.core.remote import entries
from modelmake.core.remote.depot import Depot
from modelmake.core.remote.entries import Entry, ReadSet, UnsignedError
from modelmake.core.remote.line import Line, UnavailableError
from modelmake.core.remote.parcel import LARGEST_DOCUMENT, MALFORMED, Part
from modelmake.core.remote.settings import RemoteSettings
from modelmake.core.store import Store

T = TypeVar("T")

_READ_SETS_KEPT = 32
_RECORDS_LISTED = 512


class RemoteCache:
    """Whatever goes wrong with the remote, a look-up or a fetch only comes back empty."""

    def __init__(
        self,
        settings: RemoteSettings,
        store: Store,
        root: Path,
        listener: Listener,
        on_failure: Callable[[str], None],
    ) -> None:
        self.line = Line(settings, on_failure)
        self.depot = Depot(
            store, self.line, strong=bool(settings.key), progress=listener.moved, on_damage=self._damaged
        )
        self._settings = settings
        self._store = store
        self._root = str(root)
        self._listener = listener
        self._lists: dict[str, list[ReadSet]] = {}
        self._readings: dict[Part, Readings] = {}
        self._entries: dict[str, Entry | None] = {}
        self._locks: dict[str | Part, threading.Lock] = {}
        self._warning = threading.Lock()

    def close(self) -> None:
        self.line.close()
        self.depot.close()

    def probe(self) -> None:
        with self._asking():
            self.line.has("reads", hash_json(None), 0)

    def read_sets(self, key: str) -> Iterator[Readings]:
        """As `Records.read_sets`."""
        for read_set in self._list(key):
            if readings := self._read_set(read_set.readings):
                yield readings

    def get(self, key: str, readings: Readings) -> Record | None:
        """As `Records.get`. The record and its bundles go into the store, but not yet their blobs."""
        name = record_name(key, readings)
        with self._asking():
            # The name is made from values of this machine, which a forged read set must not get us to tell.
            listed = any(name in read_set.records for read_set in self._list(key))
            if listed and (entry := self._entry(key, readings)):
                self.depot.unpack(entry.parcel)
                Records(self._store).put(key, readings, entry.record)
                self.line.repay(entry.record.seconds)
                return entry.record
        return None

    def latest_facts(self, action: Action) -> Facts | None:
        with self._asking():
            return self._load("latest", _identity(action), entries.facts_from)
        return None

    def locate(self, resolution: Resolution) -> None:
        """Let the depot know where the remote has a result's blobs, if it does."""
        self._entry(resolution.key, resolution.readings)

    def fetch(self, resolution: Resolution, blobs: Collection[Blob], has: Callable[[str], bool]) -> None:
        """Try to get some blobs of a result. `has` tells those that need not be fetched."""
        with self._asking():
            if not self.depot.knows(blobs):
                self.locate(resolution)
            self.depot.fetch(blobs, has)

    def publish(self, action: Action, resolution: Resolution, *, replace: bool) -> None:
        """Upload what the remote lacks of a result. Without `replace`, another machine's whole one stays.

        Raises UnavailableError, or DamageError if neither side has some blob.
        """
        key, readings = resolution.key, resolution.readings
        name, there = record_name(key, readings), self._entry(key, readings)
        ours = resolution.record
        if (
            there
            and replace
            and (there.record.outputs, there.record.warnings) != (ours.outputs, ours.warnings)
        ):
            there = None
        if not there or self.depot.present(there.parcel.crates) != set(there.parcel.crates):
            parcel = self.depot.send(ours.outputs.values())
            entry = Entry(key, _digest(readings), ours, parcel)
            self._save("records", name, entry.to_json())
            self._save("latest", _identity(action), entries.public_facts(resolution.facts))
            self._entries[name] = entry
        self._enlist(key, readings, name)

    @contextmanager
    def _asking(self) -> Iterator[None]:
        with suppress(UnavailableError), self.line.awaited():
            yield

    def _enlist(self, key: str, readings: Readings, name: str) -> None:
        names = hash_json(list(readings))
        with self._locks.setdefault(key, threading.Lock()):
            part = self.depot.put(encode(readings))
            # Read at the last moment, since what another writer adds from now until our write is lost.
            old = self._load("reads", key, entries.read_sets_from) or []
            same = next((read_set for read_set in old if read_set.names == names), ReadSet(names, part, []))
            if name not in same.records or (same.readings != part and not self._read_set(same.readings)):
                records = [name, *(other for other in same.records if other != name)][:_RECORDS_LISTED]
                new = [ReadSet(names, part, records), *(other for other in old if other is not same)]
                self._save("reads", key, new[:_READ_SETS_KEPT])

    def _list(self, key: str) -> list[ReadSet]:
        with self._asking():
            if key not in self._lists:
                self._lists[key] = (self._load("reads", key, entries.read_sets_from) or [])[:_READ_SETS_KEPT]
        return self._lists.get(key, [])

    def _read_set(self, part: Part) -> Readings | None:
        with self._asking(), self._locks.setdefault(part, threading.Lock()):
            if part not in self._readings and (data := self.depot.get(part)) is not None:
                try:
                    self._readings[part] = entries.readings_from(json.loads(data), self._root)
                except MALFORMED:
                    self._readings[part] = {}
                    self._damaged()
        return self._readings.get(part)

    def _entry(self, key: str, readings: Readings) -> Entry | None:
        name = record_name(key, readings)
        if name not in self._entries:
            entry = self._load("records", name, Entry.from_json)
            if entry and (entry.key, entry.readings) != (key, _digest(readings)):
                entry = None
            if entry:
                self.depot.learn(entry.parcel)
            self._entries[name] = entry
        return self._entries[name]

    def _load(self, section: str, name: str, parse: Callable[[Any], T]) -> T | None:
        if (data := self.line.get(section, name, LARGEST_DOCUMENT)) is not None:
            try:
                return parse(entries.unseal(section, name, data, self._settings.key))
            except UnsignedError:
                self._warn("an entry that is unsigned, altered, or not signed with MODELMAKE_REMOTE_KEY")
            except MALFORMED:
                self._damaged()
        return None

    def _save(self, section: str, name: str, body: object) -> None:
        self.line.put(section, name, entries.seal(section, name, body, self._settings.key))

    def _damaged(self) -> None:
        self.depot.suspect()
        self._warn("a damaged or altered entry")

    def _warn(self, what: str) -> None:
        standing = self._settings.standing
        with self._warning:
            warned, standing.warned_of_entry = standing.warned_of_entry, True
        if not warned:
            self._listener.notice(
                f"the remote cache at {self._settings.label} has {what}. Such entries count as misses."
            )


def _identity(action: Action) -> str:
    return hash_json([action.target, action.label, action.stage])


def _digest(readings: Readings) -> str:
    return Part.of(encode(readings), strong=True).digest
