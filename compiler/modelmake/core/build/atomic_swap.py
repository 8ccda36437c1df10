"""Puts a finished folder in place of another, so that a reader or a crash sees one or the other whole."""

import ctypes
import errno
import os
import sys
from pathlib import Path
from urllib.parse import quote, unquote

from modelmake.core.base.scratch import remove

_AT_FDCWD = -100
_EXCHANGE = 2  # Linux's RENAME_EXCHANGE, and macOS's RENAME_SWAP


def swap(new: Path, name: str, outputs: Path, aside: Path) -> None:
    """Move `new` to `outputs / name`. What was there ends up at `new`, or passes through `aside`."""
    place = outputs / name
    if not place.exists():
        place.parent.mkdir(parents=True, exist_ok=True)
        new.rename(place)
    elif not exchange(new, place):
        aside.mkdir(exist_ok=True)
        place.rename(aside / quote(name, safe=""))
        try:
            new.rename(place)
        finally:
            repair(outputs, aside)


def repair(outputs: Path, aside: Path) -> None:
    """Finish or undo a swap that was made of two renames."""
    for old in aside.glob("*"):
        place = outputs / unquote(old.name)
        if old.name.startswith(".") or place.exists():
            # Renamed first, so that half a folder is never taken for the old one.
            remove(old.rename(aside / f".{os.urandom(8).hex()}"))
        else:
            place.parent.mkdir(parents=True, exist_ok=True)
            old.rename(place)


def exchange(first: Path, second: Path) -> bool:
    """Swap two paths in one step. False if the system or the file system cannot."""
    library = ctypes.CDLL(None, use_errno=True)
    if sys.platform == "darwin":
        failed = library.renamex_np(bytes(first), bytes(second), _EXCHANGE)
    elif hasattr(library, "renameat2"):
        failed = library.renameat2(_AT_FDCWD, bytes(first), _AT_FDCWD, bytes(second), _EXCHANGE)
    else:
        return False
    code = ctypes.get_errno()
    if failed and code not in (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP):
        raise OSError(code, os.strerror(code), str(second))
    return not failed
