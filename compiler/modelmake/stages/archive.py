"""Packs a package's files into one. Its bytes depend on their names and content alone."""

import io
import tarfile
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from modelmake.core.store.blobs import Store
from modelmake.core.store.bundle import Blob, StoredFile
from modelmake.stage_args.package import Archive
from modelmake.stages.onnx.link import stored

# Higher levels take several times as long on weights, and gain about 1%.
_GZIP_LEVEL = 1
_WITH_GZIP_HEADER = 16 + zlib.MAX_WBITS
_UNIX = 3


def packed(store: Store, files: Mapping[str, StoredFile], archive: Archive) -> StoredFile:
    entries = {name: file for name, file in sorted(files.items()) if not name.endswith("/")}
    if archive == "zip":
        return _zip(store, entries)
    return store.put_chunks(_gzipped(_tar(store, entries)))


def unpack(path: Path, archive: Archive, folder: Path) -> None:
    if archive == "zip":
        with zipfile.ZipFile(path) as zipped:
            zipped.extractall(folder)
    else:
        with tarfile.open(path) as tar:
            tar.extractall(folder, filter="data")


def _tar(store: Store, files: Mapping[str, StoredFile]) -> Iterator[bytes]:
    for name, file in files.items():
        entry = tarfile.TarInfo(name)
        entry.size = file.size
        yield entry.tobuf(tarfile.PAX_FORMAT)
        yield from store.chunks(file)
        yield bytes(-file.size % tarfile.BLOCKSIZE)
    yield bytes(2 * tarfile.BLOCKSIZE)


def _gzipped(chunks: Iterator[bytes]) -> Iterator[bytes]:
    compressor = zlib.compressobj(_GZIP_LEVEL, wbits=_WITH_GZIP_HEADER)
    yield from map(compressor.compress, chunks)
    yield compressor.flush()


def _zip(store: Store, files: Mapping[str, StoredFile]) -> StoredFile:
    """A zip file without compression, which so refers to the blobs of `files`."""
    sink = _PieceWriter()
    with zipfile.ZipFile(sink, "w") as zipped:
        for name, file in files.items():
            entry = zipfile.ZipInfo(name)
            entry.file_size, entry.create_system, entry.external_attr = file.size, _UNIX, 0o100644 << 16
            with zipped.open(entry, "w") as member:
                # zipfile must see the bytes, for their checksum.
                sink.stand_in(file)
                member.writelines(store.chunks(file))
    return stored(store, sink.pieces())


class _PieceWriter(io.RawIOBase):
    """A file that keeps each write by its position. zipfile goes back only to write a whole header again."""

    def __init__(self) -> None:
        self._written: dict[int, tuple[Blob | bytes, ...]] = {}
        self._position = 0
        self._stood_in = range(0)

    def stand_in(self, file: StoredFile) -> None:
        """Keep the pieces of `file`, in place of its bytes, which are written next."""
        self._written[self._position] = file.pieces
        self._stood_in = range(self._position, self._position + file.size)

    def write(self, data: Any) -> int:
        if data and self._position not in self._stood_in:
            self._written[self._position] = (bytes(data),)
        self._position += len(data)
        return len(data)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (self._position if whence == io.SEEK_CUR else 0)
        return self._position

    def pieces(self) -> list[Blob | bytes]:
        return [piece for _, pieces in sorted(self._written.items()) for piece in pieces]
