"""The content-addressed store: blobs are written atomically, and checked against their hashes when read."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path

from xxhash import xxh3_128

from modelmake.core.base.errors import DamageError, StageError
from modelmake.core.base.hashing import Buffer, StrPath, hash_bytes, hash_file, read_chunks
from modelmake.core.store.bundle import Blob, Bundle, StoredFile

FORMAT = 1

# Content up to this size is hashed before anything is written, in case the store has it already.
_HELD_IN_MEMORY = 16 << 20
# The most that a file takes on the usual file systems beyond its size.
_BLOCK = 4096


class Store:
    """The store in `<folder>/v<FORMAT>`. Files are written in `temporary`, and then renamed into place."""

    def __init__(self, folder: Path, temporary: Path | None = None) -> None:
        self.folder = folder
        self.root = folder / f"v{FORMAT}"
        self.temporary = temporary or self.root / "tmp"
        self.added = 0
        """An upper estimate of the disk space that this object, and the workers of its build, have filled."""

    def path(self, section: str, name: str) -> Path:
        return self.root.joinpath(section, name[:2], name)

    def entries(self, section: str) -> list[Path]:
        return sorted((self.root / section).glob("*/*"))

    def put(self, data: Buffer) -> StoredFile:
        view = memoryview(data)
        blob = Blob(hash_bytes(view), view.nbytes)
        if not self._reuse(blob.hash):
            self.write(self.path("blobs", blob.hash), view)
        return StoredFile((blob,))

    def put_chunks(self, chunks: Iterable[bytes]) -> StoredFile:
        """Store a stream of any length in constant memory."""
        rest, head, size = iter(chunks), [], 0
        for chunk in rest:
            head.append(chunk)
            size += len(chunk)
            if size > _HELD_IN_MEMORY:
                return self.put_stream(chain(head, rest))
        return self.put(b"".join(head))

    def put_stream(self, chunks: Iterable[bytes]) -> StoredFile:
        """Store a stream without first checking whether the store has it."""
        with self._temporary_file() as temporary:
            blob = _write_hashing(temporary, chunks, 0o666)
            if not self._reuse(blob.hash):
                _move(temporary, self.path("blobs", blob.hash))
                self.added += blob.size + _BLOCK
        return StoredFile((blob,))

    def put_file(self, path: StrPath, offset: int = 0, size: int | None = None) -> StoredFile:
        """Store a file, or `size` of its bytes from `offset`."""
        return self.put_chunks(read_chunks(path, offset, size))

    def put_bundle(self, bundle: Bundle) -> str:
        encoded = bundle.encode()
        self.put(encoded)
        return hash_bytes(encoded)

    def count_as_added(self, bundles: Iterable[str]) -> None:
        """Add to `added` the outputs that a worker has stored."""
        for bundle in map(self.bundle, bundles):
            self.added += len(bundle.encode()) + _BLOCK + sum(blob.size + _BLOCK for blob in bundle.blobs())

    def bundle(self, name: str) -> Bundle:
        return Bundle.decode(b"".join(self._blob_chunks(name)))

    def chunks(self, file: StoredFile) -> Iterator[bytes]:
        """Yield a file's bytes. DamageError is raised after the last chunk of a blob, so read to the end."""
        for piece in file.pieces:
            if isinstance(piece, Blob):
                yield from self._blob_chunks(piece.hash)
            else:
                yield piece

    def read(self, file: StoredFile) -> bytes:
        return b"".join(self.chunks(file))

    def checked_path(self, file: StoredFile) -> Path:
        """The path in the store of a file of one blob, for a reader that maps it. Never write there."""
        (blob,) = file.pieces
        assert isinstance(blob, Blob)
        if not self.is_intact(blob.hash):
            raise self._damage(blob.hash)
        return self.path("blobs", blob.hash)

    def extract(self, files: Mapping[str, StoredFile], folder: Path) -> dict[str, str]:
        """Copy files and empty folders out into `folder`, and return the hash of each file."""
        hashes = {}
        folder.mkdir(parents=True, exist_ok=True)
        for name, file in files.items():
            if not stays_inside(name):
                raise StageError(f'refusing to write "{name}": a stored file must stay inside its folder')
            path = folder / name
            if name.endswith("/"):
                path.mkdir(parents=True, exist_ok=True)
                continue
            path.parent.mkdir(parents=True, exist_ok=True)
            hashes[name] = _write_hashing(path, self.chunks(file), 0o777 if file.executable else 0o666).hash
        return hashes

    def has(self, name: str) -> bool:
        return self.path("blobs", name).exists()

    def is_intact(self, name: str) -> bool:
        try:
            return hash_file(self.path("blobs", name)) == name
        except OSError:
            return False

    def write(self, path: Path, data: Buffer) -> None:
        """Write a file atomically."""
        with self._temporary_file() as temporary:
            temporary.write_bytes(data)
            _move(temporary, path)
        self.added += len(data) + _BLOCK

    def _reuse(self, name: str) -> bool:
        """Whether the store has a blob. It is touched, so that garbage collection waits for its record."""
        touch(self.path("blobs", name))
        return self.is_intact(name)

    @contextmanager
    def _temporary_file(self) -> Iterator[Path]:
        self.temporary.mkdir(parents=True, exist_ok=True)
        path = self.temporary / os.urandom(12).hex()
        try:
            yield path
        finally:
            with suppress(OSError):
                path.unlink()

    def _blob_chunks(self, name: str) -> Iterator[bytes]:
        hasher = xxh3_128()
        try:
            for chunk in read_chunks(self.path("blobs", name)):
                hasher.update(chunk)
                yield chunk
        except OSError as error:
            raise self._damage(name) from error
        if hasher.hexdigest() != name:
            raise self._damage(name)

    def _damage(self, name: str) -> DamageError:
        path = self.path("blobs", name)
        return DamageError(f"{path} is missing or damaged.\nRun `compile cache verify`, and check the disk.")


def stays_inside(name: str) -> bool:
    """Whether the name of a file or an empty folder is relative, and cannot lead out of its folder."""
    return "\0" not in name and {"", ".", ".."}.isdisjoint(name.removesuffix("/").split("/"))


def touch(path: Path) -> None:
    """Mark a file as used now, for garbage collection. Errors are ignored."""
    with suppress(OSError):
        os.utime(path)


def _write_hashing(path: Path, chunks: Iterable[bytes], mode: int) -> Blob:
    hasher = xxh3_128()
    with open(path, "wb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
        for chunk in chunks:
            hasher.update(chunk)
            file.write(chunk)
        return Blob(hasher.hexdigest(), file.tell())


def _move(source: Path, destination: Path) -> None:
    try:
        source.replace(destination)
    except FileNotFoundError:
        destination.parent.mkdir(parents=True, exist_ok=True)
        source.replace(destination)
