"""The remote as a build sees it: records to look up, blobs to fetch, and a place to publish results."""

import json
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from modelmake.core.base.hashing import encode, hash_json
from modelmake.core.graph.action import Action
from modelmake.core.graph.events import Listener
from modelmake.core.inputs.keys import InputValues
from modelmake.core.inputs.resolution import Resolution
from modelmake.core.remote import record_format
from modelmake.core.remote.blob_format import LARGEST_DOCUMENT, MALFORMED, RemotePart
from modelmake.core.remote.client import RemoteClient, UnavailableError
from modelmake.core.remote.record_format import ListedReadSet, RemoteRecord, UnsignedError
from modelmake.core.remote.transfers import Transfers
from modelmake.core.settings.remote import RemoteSettings
from modelmake.core.store.blobs import Store
from modelmake.core.store.bundle import Blob
from modelmake.core.store.records import ReadSet, Record, Records, record_name

T = TypeVar("T")

_READ_SETS_KEPT = 32
_RECORDS_LISTED = 512


class RemoteCache:
    """Looks up, fetches and publishes results. If the remote fails, a look-up or a fetch is a miss."""

    def __init__(
        self,
        settings: RemoteSettings,
        store: Store,
        root: Path,
        listener: Listener,
        on_failure: Callable[[str], None],
    ) -> None:
        self.client = RemoteClient(settings, on_failure)
        self.transfers = Transfers(
            store, self.client, sha256=bool(settings.key), progress=listener.moved, on_damage=self._damaged
        )
        self._settings = settings
        self._store = store
        self._root = str(root)
        self._listener = listener
        self._lists: dict[str, list[ListedReadSet]] = {}
        self._read_sets: dict[RemotePart, ReadSet] = {}
        self._records: dict[str, RemoteRecord | None] = {}
        self._locks: dict[str | RemotePart, threading.Lock] = {}
        self._warning_lock = threading.Lock()

    def close(self) -> None:
        self.client.close()
        self.transfers.close()

    def probe(self) -> None:
        """Make one request, so that a remote that is down is noticed."""
        with self._miss_on_failure():
            # A GET, since S3's answer to a HEAD does not tell a missing bucket from a missing object.
            self.client.get("reads", hash_json(None), 0)

    def read_sets(self, key: str) -> Iterator[ReadSet]:
        """The read sets that the remote lists for a key, like `Records.read_sets`."""
        for listed_set in self._list(key):
            if read_set := self._fetch_read_set(listed_set.read_set):
                yield read_set

    def get(self, key: str, read_set: ReadSet) -> Record | None:
        """Look up a record, like `Records.get`. It is stored with its bundles, but without their blobs."""
        name = record_name(key, read_set)
        with self._miss_on_failure():
            # Ask only for listed names. A name hashes local values, which a forged read set could probe.
            listed = any(name in listed_set.records for listed_set in self._list(key))
            if listed and (entry := self._record(key, read_set)):
                self.transfers.unpack(entry.packed)
                Records(self._store).put(key, read_set, entry.record)
                self.client.note_hit(entry.record.seconds)
                return entry.record
        return None

    def latest_inputs(self, action: Action) -> InputValues | None:
        """The declared inputs of the action's last upload, to explain a miss."""
        with self._miss_on_failure():
            return self._load("latest", _identity(action), record_format.inputs_from)
        return None

    def locate(self, resolution: Resolution) -> None:
        """Load a result's remote record, if there is one, so that `transfers` knows its packs."""
        self._record(resolution.key, resolution.read_set)

    def fetch(self, resolution: Resolution, blobs: Collection[Blob], has: Callable[[str], bool]) -> None:
        """Download blobs of a result, skipping those whose hash `has` accepts."""
        with self._miss_on_failure():
            if not self.transfers.knows(blobs):
                self.locate(resolution)
            self.transfers.fetch(blobs, has)

    def publish(self, action: Action, resolution: Resolution, *, replace: bool) -> None:
        """Upload what the remote lacks of a result. A complete remote result is kept, unless `replace`.

        Raises UnavailableError, or DamageError if neither side has some blob.
        """
        key, read_set = resolution.key, resolution.read_set
        name, ours = record_name(key, read_set), resolution.record
        theirs = self._record(key, read_set)
        differs = theirs and (theirs.record.outputs, theirs.record.warnings) != (ours.outputs, ours.warnings)
        if not theirs or (replace and differs) or self.transfers.missing(theirs.packed.packs):
            packed = self.transfers.send(ours.outputs.values())
            entry = RemoteRecord(key, _digest(read_set), ours, packed)
            self._save("records", name, entry.to_json())
            self._save("latest", _identity(action), record_format.public_inputs(resolution.inputs))
            self._records[name] = entry
        self._add_to_list(key, read_set, name)

    @contextmanager
    def _miss_on_failure(self) -> Iterator[None]:
        with suppress(UnavailableError), self.client.blocking():
            yield

    def _add_to_list(self, key: str, read_set: ReadSet, name: str) -> None:
        """List a record under its key, which is what lets other machines find it."""
        names = hash_json(list(read_set))
        with self._locks.setdefault(key, threading.Lock()):
            part = self.transfers.put(encode(read_set))
            # Read at the last moment, since what another writer adds from now until our write is lost.
            old = self._load("reads", key, record_format.listed_sets_from) or []
            same = next((listed for listed in old if listed.names == names), ListedReadSet(names, part, []))
            found = name in same.records and (same.read_set == part or self._fetch_read_set(same.read_set))
            if not found:
                records = [name, *(other for other in same.records if other != name)][:_RECORDS_LISTED]
                new = [ListedReadSet(names, part, records), *(other for other in old if other is not same)]
                self._save("reads", key, new[:_READ_SETS_KEPT])

    def _list(self, key: str) -> list[ListedReadSet]:
        with self._miss_on_failure():
            if key not in self._lists:
                listed = self._load("reads", key, record_format.listed_sets_from) or []
                self._lists[key] = listed[:_READ_SETS_KEPT]
        return self._lists.get(key, [])

    def _fetch_read_set(self, part: RemotePart) -> ReadSet | None:
        with self._miss_on_failure(), self._locks.setdefault(part, threading.Lock()):
            if part not in self._read_sets and (data := self.transfers.get(part)) is not None:
                try:
                    self._read_sets[part] = record_format.read_set_from(json.loads(data), self._root)
                except MALFORMED:
                    self._read_sets[part] = {}
                    self._damaged()
        return self._read_sets.get(part)

    def _record(self, key: str, read_set: ReadSet) -> RemoteRecord | None:
        name = record_name(key, read_set)
        if name not in self._records:
            entry = self._load("records", name, RemoteRecord.from_json)
            if entry and (entry.key, entry.read_set) != (key, _digest(read_set)):
                entry = None
            if entry:
                self.transfers.learn(entry.packed)
            self._records[name] = entry
        return self._records[name]

    def _load(self, section: str, name: str, parse: Callable[[Any], T]) -> T | None:
        if (data := self.client.get(section, name, LARGEST_DOCUMENT)) is not None:
            try:
                return parse(record_format.decode_document(section, name, data, self._settings.key))
            except UnsignedError:
                self._warn("an entry that is unsigned, altered, or not signed with MODELMAKE_REMOTE_KEY")
            except MALFORMED:
                self._damaged()
        return None

    def _save(self, section: str, name: str, body: object) -> None:
        self.client.put(section, name, record_format.encode_document(section, name, body, self._settings.key))

    def _damaged(self) -> None:
        self.transfers.verify_parts = True
        self._warn("a damaged or altered entry")

    def _warn(self, what: str) -> None:
        health = self._settings.health
        with self._warning_lock:
            warned, health.warned_of_entry = health.warned_of_entry, True
        if not warned:
            label = self._settings.label
            self._listener.notice(f"the remote cache at {label} has {what}. Such entries count as misses.")


def _identity(action: Action) -> str:
    return hash_json([action.target, action.label, action.stage])


def _digest(read_set: ReadSet) -> str:
    return RemotePart.of(encode(read_set), sha256=True).digest
