"""Moves blobs between the store and the remote: only those that are lacking, side by side, in parts."""

import threading
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from itertools import islice
from typing import TypeVar

from modelmake.core.base.errors import DamageError
from modelmake.core.remote.blob_format import PART_SIZE, Pack, PackedBundles, Part
from modelmake.core.remote.client import RemoteClient, UnavailableError
from modelmake.core.remote.packs import group
from modelmake.core.store.blobs import Store
from modelmake.core.store.bundle import Blob, Bundle, StoredFile

T = TypeVar("T")
U = TypeVar("U")

_SIDE_BY_SIDE = 8


class Transfers:
    """`progress` is given the bytes that have gone down and up. `on_damage` is told of each bad part."""

    def __init__(
        self,
        store: Store,
        client: RemoteClient,
        *,
        strong: bool,
        progress: Callable[[int, int], None] = lambda down, up: None,
        on_damage: Callable[[], None] = lambda: None,
    ) -> None:
        self._store = store
        self._client = client
        self._strong = strong
        self._progress = progress
        self._on_damage = on_damage
        self._threads = ThreadPoolExecutor(_SIDE_BY_SIDE)
        self._packs: dict[Blob, Pack] = {}
        self._locks: dict[Part | Pack, threading.Lock] = {}
        self._sound: dict[Part, bool] = {}
        """What reading or writing a part has shown."""
        self._listed: dict[Part, bool] = {}
        """What asking for its size has."""
        self._suspicious = False

    def close(self) -> None:
        self._threads.shutdown(wait=False)

    def suspect(self) -> None:
        """Something was damaged, so from now on a part of the right size is not taken to be right."""
        self._suspicious = True

    def learn(self, packed: PackedBundles) -> None:
        self._packs.update({blob: pack for pack in packed.packs for blob in pack.blobs})

    def unpack(self, packed: PackedBundles) -> None:
        """Store its bundles, whose blobs can then be fetched."""
        self.learn(packed)
        for encoded in packed.bundles.values():
            self._store.put(encoded)

    def knows(self, blobs: Iterable[Blob]) -> bool:
        return all(blob in self._packs for blob in blobs)

    def fetch(self, blobs: Iterable[Blob], has: Callable[[str], bool]) -> None:
        """Get those that can be had. It goes on past a bad part, so that all of them come to be repaired."""
        wanted = {blob: self._packs[blob] for blob in blobs if blob in self._packs}
        with ExitStack() as locks:
            for pack in sorted(set(wanted.values())):
                locks.enter_context(self._lock(pack))
            packs = list({pack: None for blob, pack in wanted.items() if not has(blob.hash)})
            contents = self._map(self.get, (part for pack in packs for part in pack.parts))
            for pack in packs:
                own = islice(contents, len(pack.parts))
                with suppress(DamageError):
                    self._store_pack(pack, map(_whole, own))
                deque(own, maxlen=0)

    def send(self, names: Iterable[str]) -> PackedBundles:
        """See that the remote has all the blobs of these bundles. DamageError if the store lacks one too."""
        bundles = {name: self._store.read(StoredFile((Blob(name, 0),))) for name in names}
        packs: dict[Pack, None] = {}
        for bundle in map(Bundle.decode, bundles.values()):
            pieces = (piece for file in bundle.files.values() for piece in file.pieces)
            blobs = {piece: self._packs.get(piece) for piece in pieces if isinstance(piece, Blob)}
            there = self.present(set(filter(None, blobs.values())))
            lacking = [blob for blob, pack in blobs.items() if pack not in there]
            packs |= dict.fromkeys([*sorted(there), *self._send(list(group(lacking, bundle.size)))])
        return PackedBundles(bundles, tuple(packs))

    def present(self, packs: Collection[Pack]) -> set[Pack]:
        parts = list({part for pack in packs for part in pack.parts})
        found = dict(zip(parts, self._map(self._has, parts), strict=True))
        return {pack for pack in packs if all(found[part] for part in pack.parts)}

    def get(self, part: Part) -> bytes | None:
        """None if it has vanished or is damaged."""
        if self._sound.get(part) is False:
            return None
        data = self._client.get("data", part.digest, part.size, part.size)
        self._sound[part] = sound = data is not None and part.is_of(data)
        if sound:
            self._progress(part.size, 0)
        elif data is not None:
            self.suspect()
            self._on_damage()
        return data if sound else None

    def put(self, data: bytes) -> Part:
        part = Part.of(data, strong=self._strong)
        with self._lock(part):
            if not self._has(part):
                self._client.put("data", part.digest, data)
                self._sound[part] = True
                self._progress(0, part.size)
        return part

    def _has(self, part: Part) -> bool:
        if self._suspicious and part not in self._sound:
            self.get(part)
        if part not in self._sound and part not in self._listed:
            self._listed[part] = self._client.has("data", part.digest, part.size)
        return self._sound[part] if part in self._sound else self._listed[part]

    def _send(self, groups: Sequence[Sequence[Blob]]) -> Iterator[Pack]:
        parts = self._map(self.put, (data for blobs in groups for data in self._cut(blobs)))
        for blobs in groups:
            count = max(1, -(-sum(blob.size for blob in blobs) // PART_SIZE))
            pack = Pack(tuple(islice(parts, count)), tuple(blobs))
            self._packs.update(dict.fromkeys(blobs, pack))
            yield pack

    def _cut(self, blobs: Sequence[Blob]) -> Iterator[bytes]:
        """The last part comes only once the store has checked all that it read."""
        held = bytearray()
        for chunk in self._store.chunks(StoredFile(tuple(blobs))):
            held += chunk
            while len(held) > PART_SIZE:
                yield bytes(memoryview(held)[:PART_SIZE])
                del held[:PART_SIZE]
        yield bytes(held)

    def _store_pack(self, pack: Pack, contents: Iterator[bytes]) -> None:
        """The store names what it is given by its own hash, so a crate that lies leaves its blobs missing."""
        if len(pack.parts) > 1:
            self._store.put_stream(contents)
            return
        rest = memoryview(next(contents))
        for blob in pack.blobs:
            self._store.put(rest[: blob.size])
            rest = rest[blob.size :]

    def _map(self, work: Callable[[T], U], items: Iterable[T]) -> Iterator[U]:
        """In order, and never more than a few items ahead of whoever takes the results."""
        ahead: deque[Future[U]] = deque()
        for item in items:
            try:
                ahead.append(self._threads.submit(work, item))
            except RuntimeError as error:
                raise UnavailableError from error  # It has been closed.
            if len(ahead) == _SIDE_BY_SIDE:
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()

    def _lock(self, subject: Part | Pack) -> threading.Lock:
        return self._locks.setdefault(subject, threading.Lock())


def _whole(data: bytes | None) -> bytes:
    if data is None:
        raise DamageError
    return data
