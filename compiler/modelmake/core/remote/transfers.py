"""Moves blobs between the store and the remote: only the missing ones, in parallel, in parts."""

import math
import threading
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from itertools import islice
from typing import TypeVar

from modelmake.core.base.errors import DamageError
from modelmake.core.remote.blob_format import PART_SIZE, Pack, PackedBundles, RemotePart
from modelmake.core.remote.client import RemoteClient, UnavailableError
from modelmake.core.remote.packs import group
from modelmake.core.store.blobs import Store
from modelmake.core.store.bundle import Blob, Bundle, StoredFile

T = TypeVar("T")
U = TypeVar("U")

_THREADS = 8


class Transfers:
    """Uploads and downloads blobs.

    `progress` is called with the bytes downloaded and uploaded, and `on_damage` for each damaged part.
    """

    def __init__(
        self,
        store: Store,
        client: RemoteClient,
        *,
        sha256: bool,
        progress: Callable[[int, int], None] = lambda down, up: None,
        on_damage: Callable[[], None] = lambda: None,
    ) -> None:
        self._store = store
        self._client = client
        self._sha256 = sha256
        self._progress = progress
        self._on_damage = on_damage
        self._threads = ThreadPoolExecutor(_THREADS)
        self._packs: dict[Blob, Pack] = {}
        self._locks: dict[RemotePart | Pack, threading.Lock] = {}
        self._intact: dict[RemotePart, bool] = {}
        """Whether each part that was downloaded or uploaded has the right content."""
        self._found: dict[RemotePart, bool] = {}
        """Whether a HEAD request found each part."""
        self.verify_parts = False
        """Whether to download a part to check it, and not trust its size. Set once damage has been seen."""

    def close(self) -> None:
        self._threads.shutdown(wait=False)

    def learn(self, packed: PackedBundles) -> None:
        """Remember which pack holds each blob."""
        self._packs.update({blob: pack for pack in packed.packs for blob in pack.blobs})

    def unpack(self, packed: PackedBundles) -> None:
        """Put bundles into the store. Their blobs can be fetched afterwards."""
        self.learn(packed)
        for encoded in packed.bundles.values():
            self._store.put(encoded)

    def knows(self, blobs: Iterable[Blob]) -> bool:
        return all(blob in self._packs for blob in blobs)

    def fetch(self, blobs: Iterable[Blob], has: Callable[[str], bool]) -> None:
        """Download blobs into the store. A damaged part does not stop it, so one build finds them all."""
        wanted = {blob: self._packs[blob] for blob in blobs if blob in self._packs}
        with ExitStack() as locks:
            for pack in sorted(set(wanted.values())):
                locks.enter_context(self._lock(pack))
            packs = list({pack: None for blob, pack in wanted.items() if not has(blob.hash)})
            contents = self._map(self.get, (part for pack in packs for part in pack.parts))
            for pack in packs:
                own = islice(contents, len(pack.parts))
                with suppress(DamageError):
                    self._store_pack(pack, map(_required, own))
                deque(own, maxlen=0)  # Skip the parts after a damaged one.

    def send(self, names: Iterable[str]) -> PackedBundles:
        """Upload the blobs of these bundles that the remote lacks. DamageError if the store lacks one."""
        bundles = {name: self._store.read_blob(name) for name in names}
        packs: dict[Pack, None] = {}
        for bundle in map(Bundle.decode, bundles.values()):
            pieces = (piece for file in bundle.files.values() for piece in file.pieces)
            blobs = {piece: self._packs.get(piece) for piece in pieces if isinstance(piece, Blob)}
            known = set(filter(None, blobs.values()))
            there = known - self.missing(known)
            lacking = [blob for blob, pack in blobs.items() if pack not in there]
            packs |= dict.fromkeys([*sorted(there), *self._send(list(group(lacking, bundle.size)))])
        return PackedBundles(bundles, tuple(packs))

    def missing(self, packs: Collection[Pack]) -> set[Pack]:
        """The packs of which the remote lacks a part."""
        parts = list({part for pack in packs for part in pack.parts})
        found = dict(zip(parts, self._map(self._has, parts), strict=True))
        return {pack for pack in packs if not all(found[part] for part in pack.parts)}

    def get(self, part: RemotePart) -> bytes | None:
        """Download a part. None if it is missing or damaged."""
        if self._intact.get(part) is False:
            return None
        data = self._client.get("data", part.digest, part.size, part.size)
        self._intact[part] = intact = data is not None and part.matches(data)
        if intact:
            self._progress(part.size, 0)
        elif data is not None:
            self.verify_parts = True
            self._on_damage()
        return data if intact else None

    def put(self, data: bytes) -> RemotePart:
        part = RemotePart.of(data, sha256=self._sha256)
        with self._lock(part):
            if not self._has(part):
                self._client.put("data", part.digest, data)
                self._intact[part] = True
                self._progress(0, part.size)
        return part

    def _has(self, part: RemotePart) -> bool:
        if self.verify_parts and part not in self._intact:
            self.get(part)
        if part not in self._intact and part not in self._found:
            self._found[part] = self._client.has("data", part.digest, part.size)
        return self._intact[part] if part in self._intact else self._found[part]

    def _send(self, groups: Sequence[Sequence[Blob]]) -> Iterator[Pack]:
        parts = self._map(self.put, (data for blobs in groups for data in self._cut(blobs)))
        for blobs in groups:
            count = max(1, math.ceil(sum(blob.size for blob in blobs) / PART_SIZE))
            pack = Pack(tuple(islice(parts, count)), tuple(blobs))
            self._packs.update(dict.fromkeys(blobs, pack))
            yield pack

    def _cut(self, blobs: Sequence[Blob]) -> Iterator[bytes]:
        """Join blobs and cut them into parts. The last is yielded only after the store's hash check."""
        held = bytearray()
        for chunk in self._store.chunks(StoredFile(tuple(blobs))):
            held += chunk
            while len(held) > PART_SIZE:
                yield bytes(memoryview(held)[:PART_SIZE])
                del held[:PART_SIZE]
        yield bytes(held)

    def _store_pack(self, pack: Pack, contents: Iterator[bytes]) -> None:
        """Store a pack's blobs. The store hashes them itself, so wrong content only leaves them missing."""
        if len(pack.parts) > 1:
            self._store.put_stream(contents)
            return
        rest = memoryview(next(contents))
        for blob in pack.blobs:
            self._store.put(rest[: blob.size])
            rest = rest[blob.size :]

    def _map(self, work: Callable[[T], U], items: Iterable[T]) -> Iterator[U]:
        """A parallel `map` that runs only a few items ahead of its consumer, to bound memory."""
        ahead: deque[Future[U]] = deque()
        for item in items:
            try:
                ahead.append(self._threads.submit(work, item))
            except RuntimeError as error:
                raise UnavailableError from error  # The thread pool has been shut down.
            if len(ahead) == _THREADS:
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()

    def _lock(self, subject: RemotePart | Pack) -> threading.Lock:
        return self._locks.setdefault(subject, threading.Lock())


def _required(data: bytes | None) -> bytes:
    if data is None:
        raise DamageError
    return data
