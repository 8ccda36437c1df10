"""Stamps: what `stat` says of a file, taken so that any later write changes it."""

import os
import time

from modelmake.core.base.hashing import StrPath

# File times advance in ticks, so a second write within one tick can leave them as they were.
_TICK_NS = 15_000_000
_COARSE_TICK_NS = 2_000_000_000


def tick(status: os.stat_result) -> int:
    """The longest that the clock of this file's system stands still, in nanoseconds."""
    return _TICK_NS if status.st_ctime_ns % 1_000_000_000 else _COARSE_TICK_NS


def stamp_of(status: os.stat_result) -> str:
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}:{status.st_ino}"


def stamp(path: StrPath) -> str:
    """The file's stamp as it is now, or "" if there is no such file."""
    try:
        return stamp_of(os.stat(path))
    except OSError:
        return ""


def is_recent(path: StrPath) -> bool:
    """Whether it was written so lately that another write could leave its stamp as it is."""
    status = os.stat(path)
    return abs(time.time_ns() - status.st_mtime_ns) < tick(status)


def settled_stamp(path: StrPath) -> str:
    """The stamp of a file that is about to be read. If it has only just changed, wait out the tick."""
    try:
        status = os.stat(path)
    except OSError:
        return ""
    age = time.time_ns() - status.st_ctime_ns
    if abs(age) >= tick(status):
        return stamp_of(status)
    time.sleep((tick(status) - age) / 1e9)
    return stamp(path)
