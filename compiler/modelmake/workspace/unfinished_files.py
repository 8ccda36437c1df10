"""Tells whether a file is still being written, as a checkpoint is for seconds or minutes."""

import fcntl
import json
import os
import signal
import stat
import sys
import time
import zipfile
from contextlib import suppress
from typing import BinaryIO

# A file that stands still this long is taken as it is: a database is held open, and a copy may have died.
_LONGEST_PAUSE_SECONDS = 10
_LONGEST_HEADER = 100 << 20


def is_being_written(path: str) -> bool:
    with suppress(OSError):
        status = os.stat(path)
        if stat.S_ISREG(status.st_mode) and abs(time.time() - status.st_ctime) < _LONGEST_PAUSE_SECONDS:
            with open(path, "rb") as file:
                return _has_writer(file) or _is_cut_short(file, path.lower(), status.st_size)
    return False


def _has_writer(file: BinaryIO) -> bool:
    """Whether any process has the file open for writing. Linux then refuses a read lease on it."""
    if sys.platform != "linux":
        return False
    try:
        # A writer that comes while we hold the lease raises a signal, and the default one would end us.
        fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def _is_cut_short(file: BinaryIO, name: str, size: int) -> bool:
    """Whether a checkpoint is shorter than its format says. This also works for another machine's writes."""
    start = file.read(9)
    if name.endswith((".pt", ".pth", ".pt2", ".ckpt", ".bin", ".npz", ".keras")):
        return not size or (start.startswith(b"PK\x03\x04") and not zipfile.is_zipfile(file))
    if not name.endswith(".safetensors"):
        return False
    header = int.from_bytes(start[:8], "little")
    if size < 9 or not start.endswith(b"{") or header > _LONGEST_HEADER:
        return size < 9
    try:
        entries = json.loads(b"{" + file.read(header - 1))
        entries.pop("__metadata__", None)
        return bool(size < 8 + header + max((e["data_offsets"][1] for e in entries.values()), default=0))
    except (ValueError, LookupError, TypeError):
        return size < 8 + header
