"""File stamps: a file's size, times and inode, taken so that any later write changes them."""

import os
import stat
import time
from collections.abc import Container

from modelmake.core.base.hashing import StrPath

# File times advance in ticks, so a second write within one tick can leave them as they were.
_TICK_NS = 15_000_000
_COARSE_TICK_NS = 2_000_000_000


def tick(status: os.stat_result) -> int:
    """The resolution of the file system's timestamps, in nanoseconds."""
    return _TICK_NS if status.st_ctime_ns % 1_000_000_000 else _COARSE_TICK_NS


def stamp_of(status: os.stat_result) -> str:
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}:{status.st_ino}"


def stamp(path: StrPath) -> str:
    """The file's stamp as it is now, or "" if there is no such file."""
    try:
        return stamp_of(os.stat(path))
    except OSError:
        return ""


def is_same_stamp(old: str | None, new: str | None, touched: Container[int]) -> bool:
    """Whether two stamps are equal, but for the ctime of a file whose inode is in `touched`."""
    if not old or not new or old == new:
        return old == new
    (*kept, _, inode), (*now, _, new_inode) = old.split(":"), new.split(":")
    return (kept, inode) == (now, new_inode) and int(inode) in touched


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


def backdated_stamp(path: StrPath) -> str:
    """The stamp of a file that we have just written. Its mtime is set back, so that any write will show."""
    earlier = time.time_ns() - 2 * tick(os.stat(path))
    os.utime(path, ns=(earlier, earlier))
    return stamp_of(os.stat(path))


def folder_stamps(folder: str) -> dict[str, str]:
    """The stamps in a folder of ours, keyed by path: "" for itself, "/a/b" for a file. A link's is ""."""
    stamps = {}
    for parent, inner, names in os.walk(folder):
        status, prefix = os.stat(parent), parent.removeprefix(folder)
        is_recent = abs(time.time_ns() - status.st_mtime_ns) < tick(status)
        stamps[prefix] = backdated_stamp(parent) if is_recent else stamp_of(status)
        for name in (*inner, *names):
            stamps[f"{prefix}/{name}"] = _stamp_unless_link(f"{parent}/{name}")
    return stamps


def _stamp_unless_link(path: str) -> str:
    try:
        status = os.lstat(path)
    except OSError:
        return ""
    return "" if stat.S_ISLNK(status.st_mode) else stamp_of(status)
