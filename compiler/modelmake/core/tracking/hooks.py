"""Hooks into Python that pass file and environment accesses to the current tracker.

Audit events show opens and listings. `stat` and the environment raise none, so they are wrapped. Where the
kernel reports accesses too, it sees every write, and the hooks only judge what Python reads.
"""

import functools
import glob
import os
import posix
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from modelmake.core.base.paths import UNHELD
from modelmake.core.inputs.module_paths import is_installed, is_site_path, is_user_file, site_folders
from modelmake.core.inputs.reads.environment import EnvironmentRead, VariableRead
from modelmake.core.inputs.reads.files import ExistsRead, FileRead, LinkRead, ListingRead, PathRead, SizeRead
from modelmake.core.tracking import package_metadata
from modelmake.core.tracking.callers import Caller, find_caller, user_reads_environment
from modelmake.core.tracking.path_reads import PathReads, Reader, read_by_open
from modelmake.core.tracking.tracker import Tracker

# A trace raises hundreds of thousands of other events, so they are told apart by one look-up.
_AUDITED = frozenset(
    {"open", "ctypes.dlopen", "shutil.rmtree", "sqlite3.connect", "tempfile.mkdtemp"}
    | {"os.listdir", "os.scandir", "os.mkdir", "os.rmdir", "os.remove", "os.rename"}
    | {"os.link", "os.symlink", "os.chmod", "os.utime"}
)
# What the standard library's functions that call `stat` want to know from it.
_ASKS_EXISTENCE = frozenset(
    {"exists", "lexists", "isfile", "isdir", "is_file", "is_dir", "samefile", "copystat", "select_exists"}
)
_ASKS_LINK = frozenset({"islink", "is_symlink", "realpath"})
_ASKS_TIME = frozenset({"getmtime", "getctime"})
_ASKS_NOTHING = frozenset({"makedirs", "mkdir", "rmtree", "resolve"})
# These look at a path on their way to writing it.
_LOOKS_IN_PASSING = frozenset({"copy", "copy2", "copyfile", "move", "extract", "extractall", "realpath"})


@contextmanager
def tracking(tracker: Tracker) -> Iterator[None]:
    """Report to `tracker` all that this worker reads. On Linux, the block runs in a child process."""
    tracker.use_kernel()
    with hooked(tracker):
        yield


@contextmanager
def hooked(tracker: Tracker) -> Iterator[None]:
    """Report to `tracker` what Python reads and imports meanwhile."""
    _install()
    Tracker.current = tracker
    try:
        with tracker.importer.installed():
            yield
    finally:
        Tracker.current = None
        tracker.finish()


def native_read(path: object) -> None:
    """Report a file that native code is about to read, where the kernel does not."""
    if (tracker := Tracker.listening()) and (full := _absolute(path)) and (source := tracker.source(full)):
        _read(tracker, FileRead, source, find_caller())


def native_write(path: object, *, replaced: bool = True) -> None:
    """Report a path that is about to be written. If it is `replaced`, reading it back is no input."""
    if (tracker := Tracker.listening()) and (full := _absolute(path)):
        tracker.report(PathReads.changing, full, replaced)


def _absolute(path: object) -> str | None:
    if not isinstance(path, str | bytes | os.PathLike) or "\0" in (text := os.fsdecode(path)) or not text:
        return None
    return text if text.startswith("/") else os.path.join(os.getcwd(), text.removeprefix("./"))


def _read(tracker: Tracker, kind: type[PathRead], path: str, caller: Caller) -> None:
    if caller.counts(tracker, path, is_content=kind is FileRead):
        tracker.report(PathReads.read, kind, path, _reader(kind, caller))


def _reader(kind: type[PathRead], caller: Caller) -> Reader:
    is_in_passing = kind is not FileRead and _LOOKS_IN_PASSING.intersection(caller.functions)
    return Reader.USER if is_user_file(caller.filename) and not is_in_passing else Reader.TOOL


def _opened(tracker: Tracker, path: object, flags: int) -> None:
    if (full := _absolute(path)) is None:
        return
    if is_installed(full):
        package_metadata.opened(tracker, full)
        if not tracker.uses_kernel and not flags & os.O_DIRECTORY:
            tracker.installed.opened(full)
        return
    if (kind := read_by_open(flags)) and (source := tracker.source(full)):
        _read(tracker, kind, source, find_caller())
        tracker.judged(full)
    if not tracker.uses_kernel:
        tracker.report(PathReads.writing, full, flags)


def _listed(tracker: Tracker, path: object) -> None:
    if (full := _absolute("." if path is None else path)) and (source := tracker.source(full)):
        if "rmtree" not in (caller := find_caller()).functions:
            _read(tracker, ListingRead, source, caller)
        tracker.judged(full, lists=True)
    if full:
        _used_if_installed(tracker, full)


def _used_if_installed(tracker: Tracker, path: str) -> None:
    """Report a package whose files the user's code looks at, or whose library it loads, with no import."""
    if is_site_path(path := os.path.normpath(path)) and find_caller().is_user():
        tracker.installed.used(f"{path}/")


def _queried(tracker: Tracker, kind: type[PathRead], full: str) -> bool:
    """Report a query of a path, and tell whether that leaves nothing for the kernel to report."""
    asker = sys._getframe(2).f_code
    if asker.co_filename == "<frozen importlib._bootstrap_external>":
        return True
    if (source := tracker.source(full)) is None:
        _used_if_installed(tracker, full)
        # The code's own links are followed by the listener, unless this query is to follow them.
        return is_installed(full) or asker.co_name in ("realpath", "_joinrealpath")
    caller = find_caller()
    if "lexists" in caller.functions:
        _read(tracker, LinkRead, full, caller)
    if kind is LinkRead or _ASKS_LINK.intersection(caller.functions):
        _read(tracker, LinkRead, full, caller)
    elif _ASKS_NOTHING.intersection(caller.functions):
        pass
    elif kind is ExistsRead or _ASKS_EXISTENCE.intersection(caller.functions):
        _read(tracker, ExistsRead, source, caller)
    elif _may_want_times(tracker, caller) and caller.counts(tracker, source, is_content=False):
        tracker.report(PathReads.examined, source, _reader(SizeRead, caller))
    else:
        _read(tracker, SizeRead, source, caller)
    return True


def _may_want_times(tracker: Tracker, caller: Caller) -> bool:
    """Whether a `stat` may be for a cache that goes by mtimes, and then reads nothing, as `datasets` has."""
    is_library = is_site_path(caller.filename) and "getsize" not in caller.functions
    return tracker.runs_user_code and (is_library or not _ASKS_TIME.isdisjoint(caller.functions))


def _audit(event: str, args: tuple[Any, ...]) -> None:
    if event not in _AUDITED or (tracker := Tracker.listening()) is None:
        return
    match event:
        case "open":
            _opened(tracker, args[0], args[2])
        case "os.listdir" | "os.scandir":
            _listed(tracker, args[0])
        case "tempfile.mkdtemp":
            tracker.own_folder(os.fsdecode(args[0]))
        case "shutil.rmtree" if args[1] is None and (full := _absolute(args[0])):
            tracker.report(PathReads.removing_tree, full)
        case "ctypes.dlopen" if (full := _absolute(args[0])) and is_site_path(os.path.normpath(full)):
            _used_if_installed(tracker, full)
        case "os.rename" | "os.utime" if UNHELD in args[2:]:
            pass  # These are the store's own calls, on files that are no inputs.
        case _ if not tracker.uses_kernel:
            _audit_without_kernel(tracker, event, args)


def _audit_without_kernel(tracker: Tracker, event: str, args: tuple[Any, ...]) -> None:
    match event, *map(_absolute, args[:2]):
        case "os.mkdir", str(path), _:
            tracker.report(PathReads.making_folder, path)
        case "os.rmdir" | "os.remove", str(path), _ if args[1] == -1:
            native_write(path)
        case "os.symlink", _, str(link):
            tracker.report(PathReads.creating, link)
        case "os.chmod", str(path), _:
            tracker.report(PathReads.touching, path)
        case "os.utime", str(path), _:
            native_write(path, replaced=False)
        case "os.link", str(source), str(link):
            native_read(source)
            tracker.report(PathReads.touching, source)
            tracker.report(PathReads.creating, link)
        case "os.rename", str(source), str(destination):
            native_read(source)
            tracker.report(PathReads.moving, source, destination)
        case "ctypes.dlopen", library if "/" in str(args[0]):
            native_read(library)
        case "sqlite3.connect", _:
            _connected(args[0])


def _connected(database: object) -> None:
    if isinstance(database, str) and database.startswith("file:"):
        from urllib.parse import unquote, urlsplit

        database = unquote(urlsplit(database).path)
    if database != ":memory:" and (full := _absolute(database)):
        # Committed rows may still be in the write-ahead log. SQLite writes both files as it likes.
        for file in (full, f"{full}-wal"):
            native_read(file)
            native_write(file, replaced=False)


@functools.cache
def _install() -> None:
    """Install the hooks for the life of the process, since an audit hook cannot be removed."""
    # The hooks use this, and working it out would call them.
    site_folders()
    sys.addaudithook(_audit)
    _wrap_query("stat", SizeRead)
    _wrap_query("lstat", SizeRead)
    _wrap_query("access", ExistsRead)
    _wrap_query("readlink", LinkRead)
    _wrap_scandir()
    _wrap_environment()


def _wrap_query(name: str, kind: type[PathRead]) -> None:
    original = getattr(os, name)

    @functools.wraps(original)
    def query(path: Any, *args: Any, **kwargs: Any) -> Any:
        tracker = Tracker.listening()
        full = _absolute(path) if tracker and kwargs.get("dir_fd") is None else None
        if tracker and full and _queried(tracker, kind, full) and tracker.uses_kernel:
            if os.path.isabs(path):
                kwargs["dir_fd"] = UNHELD
            else:
                tracker.judged(full)
        while True:
            # A signal can interrupt a call that is being held, and `exists` would take that for a no.
            with suppress(InterruptedError):
                return original(path, *args, **kwargs)

    _replace(name, query)


def _replace(name: str, function: Callable[..., Any]) -> None:
    """Replace a function of `os`, also in the sets by which libraries learn what it supports."""
    original = getattr(os, name)
    for ability in ("dir_fd", "fd", "follow_symlinks", "effective_ids"):
        if original in (supported := getattr(os, f"supports_{ability}")):
            supported.add(function)
    # importlib calls `posix` itself.
    for module in (os, posix):
        setattr(module, name, function)
    # Python 3.13's `Path.glob` calls what this class took from `os` when it was defined.
    if getattr(globber := getattr(glob, "_StringGlobber", None), name, None) is original:
        setattr(globber, name, staticmethod(function))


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


def _wrap_environment() -> None:
    def wrap(method: str) -> None:
        original = getattr(type(os.environ), method)

        def access(self: Any, *key: Any) -> Any:
            name = os.fsdecode(key[0]) if key else None
            if (tracker := Tracker.listening()) and user_reads_environment(sys._getframe(1), name):
                tracker.note(EnvironmentRead.of() if name is None else VariableRead.of(name))
            return original(self, *key)

        setattr(type(os.environ), method, access)

    for method in ("__getitem__", "__iter__", "__len__", "__repr__"):
        wrap(method)
