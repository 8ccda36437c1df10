"""Puts a finished folder in place of another, so that a reader or a crash sees one or the other whole.

Overlay file systems refuse with EXDEV to rename a folder of a lower layer, such as one that came with a
Docker image. It has to be removed where it is, so a reader can see part of it. A crash is still repaired.
"""

import ctypes
import errno
import os
import sys
from pathlib import Path
from urllib.parse import quote, unquote

from modelmake.core.base.scratch import remove

_AT_FDCWD = -100
_EXCHANGE = 2  # Linux's RENAME_EXCHANGE, and macOS's RENAME_SWAP
# Marks a new folder that waits for the old one to be removed. `quote` leaves none in a name.
_WAITING = "+"


def swap(new: Path, name: str, outputs: Path, aside: Path) -> None:
    """Move `new` to `outputs / name`. What was there ends up at `new`, or passes through `aside`."""
    place = outputs / name
    if not place.exists():
        place.parent.mkdir(parents=True, exist_ok=True)
        new.rename(place)
    elif not exchange(new, place):
        aside.mkdir(exist_ok=True)
        quoted = quote(name, safe="")
        try:
            _moved(place, aside / quoted)
            # EXDEV can also mean that `place` is on another disk. Then this fails too, and nothing is lost.
            new.rename(place)
        except OSError as error:
            if error.errno != errno.ENOTEMPTY:
                raise
            new.rename(aside / f"{_WAITING}{quoted}")
        finally:
            repair(outputs, aside)


def discard(folder: Path, unused: Path) -> None:
    """Remove a folder. It is first moved to the path `unused`, so that half of it is never left."""
    if _moved(folder, unused):
        remove(unused)
    else:
        _remove_in_place(folder)


def repair(outputs: Path, aside: Path) -> None:
    """Finish or undo a swap that took several steps."""
    for folder in list(aside.glob("*")):
        place = outputs / unquote(folder.name.removeprefix(_WAITING))
        if folder.name.startswith(_WAITING):
            try:
                _remove_in_place(place)
            except OSError:
                # The store still has the new one. Left here, it would fail the swaps of all other targets.
                remove(folder)
                raise
        elif folder.name.startswith(".") or place.exists():
            discard(folder, aside / f".{os.urandom(8).hex()}")
            continue
        place.parent.mkdir(parents=True, exist_ok=True)
        folder.rename(place)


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
    if failed and code not in (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP, errno.EXDEV):
        raise OSError(code, os.strerror(code), str(second))
    return not failed


def _remove_in_place(folder: Path) -> None:
    remove(folder)
    if folder.exists():
        import shutil

        shutil.rmtree(folder)  # This one says why it cannot.


def _moved(folder: Path, destination: Path) -> bool:
    """Rename a folder. False if it is in a lower layer."""
    try:
        folder.rename(destination)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        return False
    return True
