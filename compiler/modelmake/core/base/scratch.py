"""Temporary folders that the next build removes if their owner was killed."""

import os
import shutil
from contextlib import ExitStack, suppress
from pathlib import Path

from modelmake.core.base.locks import locked


class Scratch:
    """A temporary folder inside `parent`. Its owner holds a lock beside it for as long as it is in use."""

    def __init__(self, parent: Path) -> None:
        parent.mkdir(parents=True, exist_ok=True)
        sweep(parent)
        self.path = parent / os.urandom(8).hex()
        self._lock = ExitStack()
        self._lock.enter_context(locked(self.path.with_suffix(".lock")))
        self.path.mkdir()

    def new(self) -> Path:
        """A new, unused path inside the folder."""
        return self.path / os.urandom(8).hex()

    def close(self) -> None:
        _discard(self.path)
        self._lock.close()


def sweep(parent: Path) -> None:
    """Remove the temporary folders in `parent` whose owners have ended."""
    for folder in parent.iterdir():
        if folder.is_dir():
            with suppress(OSError), locked(folder.with_suffix(".lock"), wait=False):
                _discard(folder)


def remove(folder: Path) -> None:
    """Remove a folder of ours, also if a stage has made parts of it read-only."""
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
