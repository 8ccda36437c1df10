"""Temporary folders that the next build removes if their owner was killed."""

import os
import threading
from contextlib import ExitStack, suppress
from pathlib import Path

from modelmake.core.base.locks import locked


class Scratch:
    """A temporary folder inside `parent`, made on first use. Its owner holds a lock beside it."""

    def __init__(self, parent: Path) -> None:
        self._path = parent / os.urandom(8).hex()
        self._guard = threading.Lock()
        self._cleanup = ExitStack()

    def open(self) -> Path:
        with self._guard:
            if not self._path.exists():
                # If the folder has been removed from under its owner, the old lock must go first.
                self._cleanup.close()
                self._cleanup.enter_context(locked(self._path.with_suffix(".lock")))
                self._cleanup.callback(_discard, self._path)
                sweep(self._path.parent)
                self._path.mkdir()
        return self._path

    def new(self) -> Path:
        """A new, unused path inside the folder."""
        return self.open() / os.urandom(8).hex()

    def close(self) -> None:
        self._cleanup.close()


def sweep(parent: Path) -> None:
    """Remove the temporary folders in `parent` whose owners have ended."""
    for folder in parent.iterdir():
        if folder.is_dir():
            with suppress(OSError), locked(folder.with_suffix(".lock"), wait=False):
                _discard(folder)


def remove(folder: Path) -> None:
    """Remove a folder of ours, also if a stage has made parts of it read-only."""
    import shutil

    shutil.rmtree(folder, ignore_errors=True)
    if folder.exists():
        for parent, _, _ in os.walk(folder):
            with suppress(OSError):
                os.chmod(parent, 0o700)
        shutil.rmtree(folder, ignore_errors=True)


def _discard(folder: Path) -> None:
    remove(folder)
    with suppress(OSError):
        folder.with_suffix(".lock").unlink()
