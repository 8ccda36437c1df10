"""Hooks into Python that pass file and environment accesses to the current tracker.

Audit events show opens and listings. `stat` and the environment raise none, so they are wrapped.
"""

import functools
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from modelmake.core.inputs.module_paths import is_user_file
from modelmake.core.inputs.packages import name_of
from modelmake.core.inputs.reads import Read
from modelmake.core.inputs.reads.code import PackageRead
from modelmake.core.inputs.reads.environment import EnvironmentRead, VariableRead
from modelmake.core.inputs.reads.files import ExistsRead, FileRead, LinkRead, ListingRead, PathRead, SizeRead
from modelmake.core.tracking.callers import Caller, find_caller, user_reads_environment
from modelmake.core.tracking.tracker import Tracker

_AUDITED = ("open", "os.", "ctypes.dlopen", "sqlite3.", "tempfile.")
# What the standard library's functions that call `stat` want to know from it.
_ASKS_EXISTENCE = {"exists", "lexists", "isfile", "isdir", "is_file", "is_dir", "samefile", "copystat"}
_ASKS_LINK = frozenset({"islink", "is_symlink", "realpath"})
_ASKS_NOTHING = frozenset({"makedirs", "mkdir", "rmtree", "resolve"})


@contextmanager
def tracking(tracker: Tracker) -> Iterator[None]:
    """Report to `tracker` what this process reads and imports meanwhile."""
    _install()
    Tracker.current = tracker
    try:
        with tracker.importer.installed():
            yield
    finally:
        Tracker.current = None


def native_read(path: object) -> None:
    """Report a file that native code is about to read."""
    if full := _tracked(path):
        _read(FileRead, full, find_caller())


def native_write(path: object, *, replaced: bool = True) -> None:
    """Report a path that is about to be written. If it is `replaced`, reading it back is no input."""
    if (tracker := Tracker.current) and (full := _tracked(path)):
        tracker.changing(full, replaced=replaced)


def _tracked(path: object) -> str | None:
    """The absolute form of a path, if a tracker is listening and the path matters to it."""
    if not isinstance(path, str | bytes | os.PathLike) or "\0" in (text := os.fsdecode(path)) or not text:
        return None
    full = text if text.startswith("/") else os.path.join(os.getcwd(), text.removeprefix("./"))
    return full if (tracker := Tracker.listening()) and tracker.matters(full) else None


def _read(kind: type[PathRead], path: str, caller: Caller) -> None:
    if (tracker := Tracker.current) and caller.counts(tracker, path, is_content=kind is FileRead):
        tracker.read(kind, path)


def _opened(tracker: Tracker, path: object, flags: int) -> None:
    if (full := _tracked(path)) is None:
        # The user's code may ask for the version of a package that it never imports.
        if str(path).endswith(".dist-info/METADATA") and is_user_file(find_caller().filename):
            tracker.note(PackageRead.of(name_of(os.path.basename(os.path.dirname(str(path))))))
        return
    if flags & os.O_EXCL:
        _read(ExistsRead, full, find_caller())
        if tracker.exists(full):
            return
    access = flags & os.O_ACCMODE
    replaced = bool(flags & (os.O_TRUNC | os.O_EXCL))
    if access != os.O_WRONLY and not replaced and not flags & os.O_DIRECTORY:
        _read(FileRead, full, find_caller())
    if access != os.O_RDONLY:
        tracker.changing(full, replaced=replaced)


def _connected(database: object) -> None:
    if isinstance(database, str) and database.startswith("file:"):
        from urllib.parse import unquote, urlsplit

        database = unquote(urlsplit(database).path)
    if database not in ("", ":memory:") and (full := _tracked(database)):
        # Committed rows may still be in the write-ahead log. SQLite writes both files as it likes.
        for file in (full, f"{full}-wal"):
            native_read(file)
            native_write(file, replaced=False)


def _queried(tracker: Tracker, kind: type[PathRead], path: object) -> None:
    if (full := _tracked(path)) is None or f"{tracker.root}/".startswith(full.rstrip("/") + "/"):
        return
    caller = find_caller()
    if _ASKS_LINK.intersection(caller.functions):
        _read(LinkRead, full, caller)
    elif _ASKS_NOTHING.isdisjoint(caller.functions):
        asks_existence = kind is SizeRead and _ASKS_EXISTENCE.intersection(caller.functions)
        _read(ExistsRead if asks_existence else kind, full, caller)


def _audit(event: str, args: tuple[Any, ...]) -> None:
    if not event.startswith(_AUDITED) or (tracker := Tracker.listening()) is None:
        return
    match event:
        case "open":
            _opened(tracker, args[0], args[2])
        case "os.listdir" | "os.scandir" if full := _tracked("." if args[0] is None else args[0]):
            if "rmtree" not in (caller := find_caller()).functions:
                _read(ListingRead, full, caller)
        case "os.link":
            native_read(args[0])
        case "ctypes.dlopen" if "/" in str(args[0]):
            native_read(args[0])
        case "sqlite3.connect":
            _connected(args[0])
        case "os.mkdir" | "os.rmdir" | "os.remove":
            native_write(args[0], replaced=event == "os.remove")
        case "os.rename":
            native_read(args[0])
            native_write(args[0])
            native_write(args[1])
        case "tempfile.mkdtemp":
            tracker.own_folder(os.path.abspath(os.fsdecode(args[0])))


@functools.cache
def _install() -> None:
    """Install the hooks for the life of the process, since an audit hook cannot be removed."""
    sys.addaudithook(_audit)
    _wrap_query("stat", SizeRead)
    _wrap_query("lstat", SizeRead)
    _wrap_query("access", ExistsRead)
    _wrap_query("readlink", LinkRead)
    _wrap_scandir()
    _wrap_environment("__getitem__", lambda name: VariableRead.of(os.fsdecode(name)))
    for method in ("__iter__", "__len__", "__repr__"):
        _wrap_environment(method, EnvironmentRead.of)


def _wrap_query(name: str, kind: type[PathRead]) -> None:
    original = getattr(os, name)

    @functools.wraps(original)
    def query(path: Any, *args: Any, **kwargs: Any) -> Any:
        if (tracker := Tracker.listening()) and kwargs.get("dir_fd") is None:
            _queried(tracker, kind, path)
        return original(path, *args, **kwargs)

    _replace(name, query)


def _replace(name: str, function: Callable[..., Any]) -> None:
    """Replace a function of `os`, also in the sets by which libraries learn what it supports."""
    for ability in ("dir_fd", "fd", "follow_symlinks", "effective_ids"):
        supported = getattr(os, f"supports_{ability}")
        if getattr(os, name) in supported:
            supported.add(function)
    setattr(os, name, function)


class _DirEntry:
    """A `DirEntry` whose `stat` can be seen."""

    def __init__(self, entry: "os.DirEntry[str]") -> None:
        self._entry = entry

    def __getattr__(self, name: str) -> Any:
        return getattr(self._entry, name)

    def __fspath__(self) -> str:
        return self._entry.path

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        return os.stat(self._entry.path, follow_symlinks=follow_symlinks)


class _ScandirIterator:
    def __init__(self, entries: Any) -> None:
        self._entries = entries
        self.close = entries.close

    def __iter__(self) -> "_ScandirIterator":
        return self

    def __next__(self) -> _DirEntry:
        return _DirEntry(next(self._entries))

    def __enter__(self) -> "_ScandirIterator":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _wrap_scandir() -> None:
    original = os.scandir

    def scandir(path: Any = None) -> Any:
        by_user = Tracker.current and is_user_file(sys._getframe(1).f_code.co_filename)
        return _ScandirIterator(original(path)) if by_user and not isinstance(path, int) else original(path)

    _replace("scandir", scandir)


def _wrap_environment(method: str, read: Callable[..., Read]) -> None:
    original = getattr(type(os.environ), method)

    def access(self: Any, *args: Any) -> Any:
        if (tracker := Tracker.listening()) and user_reads_environment(sys._getframe(1)):
            tracker.note(read(*args))
        return original(self, *args)

    setattr(type(os.environ), method, access)
