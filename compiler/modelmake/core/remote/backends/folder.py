"""A remote that is a folder: on NFS, or one that CI saves and restores."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from modelmake.core.base.hashing import read_chunks
from modelmake.core.remote.backends.interface import BackendError, read_up_to
from modelmake.core.settings.remote import RemoteSettings
from modelmake.core.store.blobs import Store, touch


class FolderBackend:
    def __init__(self, settings: RemoteSettings) -> None:
        self._folder = Path(settings.address)
        self._writable = settings.writable

    def get(self, name: str, limit: int) -> bytes | None:
        with self._using(name) as path, suppress(FileNotFoundError):
            return read_up_to(read_chunks(path), limit)
        self._check_folder()
        return None

    def has(self, name: str, size: int) -> bool:
        with self._using(name) as path, suppress(FileNotFoundError):
            return os.stat(path).st_size == size
        self._check_folder()
        return False

    def put(self, name: str, data: bytes) -> None:
        with self._using(name) as path:
            Store(self._folder, temporary=path.parent).write(path, data)

    def _check_folder(self) -> None:
        """In read mode, fail if the folder is missing. A typo or a lost mount would look like misses."""
        if not (self._writable or os.path.isdir(self._folder)):
            raise BackendError("there is no such folder")

    @contextmanager
    def _using(self, name: str) -> Iterator[Path]:
        """Yield an object's path. In readwrite mode, mark it as used, for garbage collection."""
        try:
            yield self._folder / name
        except OSError as error:
            raise BackendError(error.strerror) from error
        if self._writable:
            touch(self._folder / name)
