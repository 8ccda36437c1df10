"""The content-addressed store: blobs are written atomically, and checked against their hashes when read."""

import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import chain, islice
from pathlib import Path
from typing import BinaryIO

from xxhash import xxh3_128

from modelmake.core.base.errors import DamageError, StageError
from modelmake.core.base.hashing import CHUNK, Buffer, StrPath, hash_bytes, hash_file, read_chunks
from modelmake.core.base.paths import UNHELD
from modelmake.core.store.bundle import Blob, Bundle, StoredFile

FORMAT = 1

# Content up to this size is hashed before anything is written, in case the store has it already.
_HELD_IN_MEMORY = 16 << 20
# The most that a file takes on the usual file systems beyond its size.
_BLOCK = 4096
_READ_AHEAD = 256


class Store:
    """The store in `<folder>/v<FORMAT>`. Files are written in `temporary`, and then renamed into place.

    The store's own files are no reads of an action, so they are opened as `UNHELD`.
    """

    def __init__(self, folder: Path, temporary: Path | None = None) -> None:
        self.folder = folder
        self.root = folder.absolute() / f"v{FORMAT}"
        self.temporary = temporary.absolute() if temporary else self.root / "tmp"
        self.added = 0
        """An upper estimate of the disk space that this object, and the workers of its build, have filled."""

    def path(self, section: str, name: str) -> Path:
        return self.root.joinpath(section, name[:2], name)

    def entries(self, section: str) -> list[Path]:
        return sorted((self.root / section).glob("*/*"))

    def put(self, data: Buffer) -> StoredFile:
        view = memoryview(data)
        blob = Blob(hash_bytes(view), view.nbytes)
        if not self.reuse(blob.hash):
            self.write(self._blob_path(blob.hash), view)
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
            blob = _write_hashing(_create(temporary, 0o666, UNHELD), chunks)
            if self.reuse(blob.hash):
                _discard(temporary)
            else:
                _move(temporary, self._blob_path(blob.hash))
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
        for encoded in map(self.read_blob, bundles):
            sizes = [len(encoded), *(blob.size for blob in Bundle.decode(encoded).blobs())]
            self.added += sum(sizes) + len(sizes) * _BLOCK

    def bundle(self, name: str) -> Bundle:
        return Bundle.decode(self.read_blob(name))

    def read_blob(self, name: str) -> bytes:
        return b"".join(self._blob_chunks(name))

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
        ahead = iter(files.values())
        for number, (name, file) in enumerate(files.items()):
            if number % _READ_AHEAD == 0 and len(files) > _READ_AHEAD:
                self._read_ahead(islice(ahead, _READ_AHEAD))
            if not stays_inside(name):
                raise StageError(f'refusing to write "{name}": a stored file must stay inside its folder')
            if name.endswith("/"):
                (folder / name).mkdir(parents=True, exist_ok=True)
            else:
                copy = _create(f"{folder}/{name}", 0o777 if file.executable else 0o666)
                hashes[name] = _write_hashing(copy, self.chunks(file)).hash
        return hashes

    def has(self, name: str) -> bool:
        return os.path.exists(self._blob_path(name))

    def is_intact(self, name: str) -> bool:
        try:
            return hash_file(self._open_blob(name)) == name
        except OSError:
            return False

    def write(self, path: StrPath, data: Buffer) -> None:
        """Write a file atomically."""
        with self._temporary_file() as temporary:
            with _create(temporary, 0o666, UNHELD) as file:
                size = file.write(data)
            _move(temporary, path)
        self.added += size + _BLOCK

    def _blob_path(self, name: str) -> str:
        """A blob's path as a `str`, since making a `Path` takes longer than writing a small file."""
        return f"{self.root}/blobs/{name[:2]}/{name}"

    def _open_blob(self, name: str) -> int:
        return os.open(self._blob_path(name), os.O_RDONLY, dir_fd=UNHELD)

    def _read_ahead(self, files: Iterable[StoredFile]) -> None:
        """Ask the disk for the start of all these files at once. One by one, each would be waited for."""
        if sys.platform == "linux":
            for blob in (piece for file in files for piece in file.pieces[:1] if isinstance(piece, Blob)):
                with suppress(OSError), open(self._open_blob(blob.hash), "rb", buffering=0) as file:
                    os.posix_fadvise(file.fileno(), 0, CHUNK, os.POSIX_FADV_WILLNEED)

    def reuse(self, name: str) -> bool:
        """Whether the store has a blob. It is touched, so that garbage collection waits for its record."""
        try:
            os.utime(self._blob_path(name), dir_fd=UNHELD)
        except FileNotFoundError:
            return False
        except OSError:
            pass  # It may be another user's, and still be readable.
        return self.is_intact(name)

    @contextmanager
    def _temporary_file(self) -> Iterator[str]:
        """A path for a file that the block writes and moves away. If the block fails, it is removed."""
        path = f"{self.temporary}/{os.urandom(12).hex()}"
        try:
            yield path
        except BaseException:
            _discard(path)
            raise

    def _blob_chunks(self, name: str) -> Iterator[bytes]:
        hasher = xxh3_128()
        try:
            for chunk in read_chunks(self._open_blob(name)):
                hasher.update(chunk)
                yield chunk
        except OSError as error:
            raise self._damage(name) from error
        if hasher.hexdigest() != name:
            raise self._damage(name)

    def _damage(self, name: str) -> DamageError:
        path = self._blob_path(name)
        return DamageError(f"{path} is missing or damaged.\nRun `compile cache verify`, and check the disk.")


def stays_inside(name: str) -> bool:
    """Whether the name of a file or an empty folder is relative, and cannot lead out of its folder."""
    return "\0" not in name and {"", ".", ".."}.isdisjoint(name.removesuffix("/").split("/"))


def touch(path: Path) -> None:
    """Mark a file as used now, for garbage collection. Errors are ignored."""
    with suppress(OSError):
        os.utime(path)


def _create(path: str, mode: int, dir_fd: int | None = None) -> BinaryIO:
    """Open a file for writing. Its folder is made only on need, since a worker's system calls are slow."""
    flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
    try:
        descriptor = os.open(path, flags, mode, dir_fd=dir_fd)
    except FileNotFoundError:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(path, flags, mode, dir_fd=dir_fd)
    return open(descriptor, "wb")


def _write_hashing(file: BinaryIO, chunks: Iterable[bytes]) -> Blob:
    """Write the chunks, and close the file."""
    hasher = xxh3_128()
    with file:
        for chunk in chunks:
            hasher.update(chunk)
            file.write(chunk)
        return Blob(hasher.hexdigest(), file.tell())


def _move(source: str, destination: StrPath) -> None:
    try:
        os.replace(source, destination, src_dir_fd=UNHELD)
    except FileNotFoundError:
        Path(destination).parent.mkdir(parents=True, exist_ok=True)
        os.replace(source, destination)


def _discard(path: str) -> None:
    with suppress(OSError):
        os.unlink(path)
