"""How paths are spelled in keys and messages, and which files a folder or a glob stands for."""

import os
import re
from collections.abc import Container, Iterator
from pathlib import Path

from modelmake.core.base.hashing import StrPath

UNHELD = -0x6D6E
"""A `dir_fd` that lets a worker's system call pass the seccomp filter, which holds the others for tracking.

It is for calls that are no reads, or have been reported. It is no descriptor, so the path must be absolute.
"""

_PLAIN = re.compile(r"[^/.~\0][^/\0]*(?:/[^/.\0][^/\0]*)*")


def is_plain(path: str) -> bool:
    """Whether a path is relative and already normalized."""
    return _PLAIN.fullmatch(path) is not None


def is_within(path: str, folder: str) -> bool:
    """Whether a path is a folder or lies below it. Both must be normalized."""
    return f"{path}/".startswith(f"{folder.rstrip('/')}/")


def shareable_path(path: str) -> str:
    """A path as a shared file may hold it: of an absolute one, only the last name."""
    return f".../{os.path.basename(path)}" if os.path.isabs(path) else path


def workspace_path(root: Path, path: StrPath) -> str:
    """Spell `path` relative to the workspace if it is inside, so that another clone spells it the same.

    Links are kept, since pointing one elsewhere is a change. A path that leaves the workspace by ".."
    stays relative too.
    """
    full, base = os.path.join(os.getcwd(), path) if not os.path.isabs(path) else os.fspath(path), str(root)
    if full.startswith(f"{base}/") and is_plain(relative := full[len(base) + 1 :]):
        return relative
    parts: list[str] = []
    inside = full == base or full.startswith(base.rstrip("/") + "/")
    start = base if inside else "/"
    for part in full[len(start) :].split("/"):
        # "link/.." is the parent of the link's destination, which text alone cannot tell.
        if part == ".." and parts and parts[-1] != ".." and not os.path.islink(os.path.join(start, *parts)):
            parts.pop()
        elif part not in ("", "."):
            parts.append(part)
    return ("/".join(parts) or ".") if inside else "/" + "/".join(parts)


def files_under(folder: StrPath, skip: Container[str] = ("__pycache__",)) -> Iterator[str]:
    """The files below `folder`, relative to it, in name order and through links."""
    return (name for name in entries_under(folder, skip) if not name.endswith("/"))


def entries_under(
    folder: StrPath, skip: Container[str] = ("__pycache__",), _ancestors: tuple[object, ...] = ()
) -> Iterator[str]:
    """Like `files_under`, but also the empty folders, whose names end in "/"."""
    status = os.stat(folder)
    if (identity := (status.st_dev, status.st_ino)) in _ancestors:
        return
    entries = [e for e in os.scandir(folder) if e.is_file() or (e.is_dir() and e.name not in skip)]
    if _ancestors and not entries:
        yield ""
    for entry in sorted(entries, key=lambda entry: entry.name):
        if entry.is_file():
            yield entry.name
        else:
            inner = entries_under(entry.path, skip, (*_ancestors, identity))
            yield from (f"{entry.name}/{name}" for name in inner)


def matching_files(root: Path, pattern: str) -> list[str]:
    """The files that a path or a glob stands for. A folder stands for all its files."""
    from glob import glob

    matches = [pattern] if (root / pattern).exists() else glob(pattern, root_dir=root, recursive=True)
    files: set[str] = set()
    for match in matches:
        path = root / match
        if path.is_file():
            if "__pycache__/" not in match:
                files.add(match)
        elif path.is_dir():
            files.update(os.path.join(match, name) for name in files_under(path))
    return sorted(name.removeprefix("./") for name in files)
