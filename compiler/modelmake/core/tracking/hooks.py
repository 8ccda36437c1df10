"""Sees a worker's reads as they happen, and leaves out those that cannot affect its result.

Audit events show opens and listings. `stat` and the environment raise none, so they are wrapped.
"""

import functools
import os
import sys
import threading
from collections.abc import Callable, Iterator
from itertools import filterfalse
from types import FrameType
from typing import Any, NamedTuple

from modelmake.core.inputs.module_paths import OWN_FOLDER, STANDARD_LIBRARY, is_site_path, is_user_file
from modelmake.core.inputs.packages import name_of
from modelmake.core.tracking.tracker import Tracker

# Modules that read files to find or to show code. What they read is recorded as modules and packages.
_MACHINERY = frozenset(
    {"importlib._bootstrap", "importlib._bootstrap_external", "importlib.metadata", "zipimport", "site"}
    | {"inspect", "linecache", "traceback", "tempfile"}
)
# Modules that read the environment only because their caller asked for just that.
_ENVIRONMENT_ACCESS = frozenset(
    {"os", "posixpath", "pathlib", "pathlib._local", "collections.abc", "string", "runpy"}
)
_ASKS_EXISTENCE = frozenset(
    {"exists", "lexists", "isfile", "isdir", "is_file", "is_dir", "samefile", "copystat"}
)
_ASKS_TEXT = frozenset({"getline", "getlines", "getsource", "getsourcelines"})
_ASKS_LINK = frozenset({"islink", "is_symlink", "realpath"})
_ASKS_NOTHING = frozenset({"makedirs", "mkdir", "rmtree", "resolve"})


class _Caller(NamedTuple):
    """Who is reading: the standard library's functions on the way, and the code that called them."""

    modules: set[str]
    functions: list[str]
    frame: FrameType | None


def watch(tracker: Tracker) -> None:
    watcher = _Watcher(tracker)
    events: dict[str, Callable[..., None]] = {
        "open": watcher.opened,
        "os.listdir": watcher.listed,
        "os.scandir": watcher.listed,
        "os.link": watcher.native,
        "ctypes.dlopen": lambda name: watcher.native(name) if "/" in str(name) else None,
        "sqlite3.connect": watcher.database,
        "os.mkdir": lambda path, *_: watcher.changing(path, replaced=False),
        "os.rmdir": lambda path, *_: watcher.changing(path, replaced=False),
        "os.remove": lambda path, *_: watcher.changing(path, replaced=True),
        "os.rename": watcher.renamed,
        "tempfile.mkdtemp": lambda path: tracker.own_folder(os.path.abspath(os.fsdecode(path))),
    }

    def audit(event: str, args: tuple[Any, ...]) -> None:
        if event in events and tracker.listening:
            events[event](*args)

    sys.addaudithook(audit)
    for name, kind in (("stat", None), ("lstat", None), ("access", "exists"), ("readlink", "link")):
        _wrap_query(name, functools.partial(watcher.queried, kind), tracker)
    _wrap_scandir()
    _wrap_environment(tracker)


def native_read(path: object) -> None:
    """Record a file that native code is about to read."""
    if (tracker := Tracker.current) and tracker.listening:
        _Watcher(tracker).native(path)


def native_write(path: object) -> None:
    """Note a file that native code is about to write anew, so that reading it back is no input."""
    if (tracker := Tracker.current) and tracker.listening:
        _Watcher(tracker).changing(path, replaced=True)


class _Watcher:
    def __init__(self, tracker: Tracker) -> None:
        self._tracker = tracker
        self._inside = f"{tracker.root}/"

    def opened(self, path: object, _mode: object, flags: int) -> None:
        if (full := self._path(path)) is None:
            self._metadata(str(path))
            return
        if flags & os.O_EXCL:
            self._read("exists", full, _caller())
            if self._tracker.exists(full):
                return
        access = flags & os.O_ACCMODE
        replaced = bool(flags & (os.O_TRUNC | os.O_EXCL))
        if access != os.O_WRONLY and not replaced and not flags & os.O_DIRECTORY:
            self._read("file", full, _caller())
        if access != os.O_RDONLY:
            self._tracker.changing(full, replaced=replaced)

    def native(self, path: object, *_: object) -> None:
        if full := self._path(path):
            self._read("file", full, _caller())

    def listed(self, path: object) -> None:
        if (full := self._path("." if path is None else path)) and "rmtree" not in (
            caller := _caller()
        ).functions:
            self._read("listing", full, caller)

    def database(self, name: object) -> None:
        if isinstance(name, str) and name.startswith("file:"):
            from urllib.parse import unquote, urlsplit

            name = unquote(urlsplit(name).path)
        if name not in ("", ":memory:") and (full := self._path(name)):
            # Committed rows may still be in the write-ahead log. SQLite writes both files as it likes.
            for file in (full, f"{full}-wal"):
                self.native(file)
                self._tracker.changing(file, replaced=False)

    def queried(self, kind: str | None, path: object) -> None:
        if (full := self._path(path)) is None or self._inside.startswith(full.rstrip("/") + "/"):
            return
        caller = _caller()
        if _ASKS_LINK.intersection(caller.functions):
            kind = "link"
        elif _ASKS_NOTHING.intersection(caller.functions):
            return
        self._read(
            kind or ("exists" if _ASKS_EXISTENCE.intersection(caller.functions) else "size"), full, caller
        )

    def changing(self, path: object, *, replaced: bool) -> None:
        if full := self._path(path):
            self._tracker.changing(full, replaced=replaced)

    def renamed(self, source: object, destination: object, *_: object) -> None:
        self.native(source)
        self.changing(source, replaced=True)
        self.changing(destination, replaced=True)

    def _metadata(self, path: str) -> None:
        """The user's code may ask for the version of a package that it never imports."""
        frame = _caller().frame if path.endswith(".dist-info/METADATA") else None
        if frame and is_user_file(frame.f_code.co_filename):
            self._tracker.note(f"package:{name_of(os.path.basename(os.path.dirname(path)))}")

    def _path(self, path: object) -> str | None:
        if not isinstance(path, str | bytes | os.PathLike) or "\0" in (text := os.fsdecode(path)) or not text:
            return None
        full = text if text.startswith("/") else os.path.join(os.getcwd(), text.removeprefix("./"))
        return full if self._tracker.matters(full) else None

    def _read(self, kind: str, path: str, caller: _Caller) -> None:
        if self._counts(kind, path, caller):
            self._tracker.read(kind, path)

    def _counts(self, kind: str, path: str, caller: _Caller) -> bool:
        filename = caller.frame.f_code.co_filename if caller.frame else ""
        is_data = kind == "file" and "pkgutil" in caller.modules and caller.functions[0] == "get_data"
        if is_data or is_user_file(filename):
            asked_for_text = kind == "file" and _ASKS_TEXT.intersection(caller.functions[-1:])
            return bool(is_data or asked_for_text) or not caller.modules & _MACHINERY
        # The exporter reopens the model's source, and looks around it, for its messages.
        if caller.modules & _MACHINERY or path in self._tracker.sources or filename.startswith(_CORE):
            return False
        origin = _origin(caller.frame)
        if (path + "/").startswith(self._inside):
            return kind == "file" or origin != "import"
        # Libraries look all over the system on their own account, and that would tie a key to one machine.
        if not self._tracker.runs_user_code or origin == "import":
            return False
        return origin == "user" or (kind == "file" and os.path.isfile(path))


_CORE = os.path.join(OWN_FOLDER, "core", "")


def _frames(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back


def _caller() -> _Caller:
    modules: set[str] = set()
    functions: list[str] = []
    for frame in _frames(sys._getframe(1)):
        filename = frame.f_code.co_filename
        if filename == __file__ or frame.f_code.co_name == "_watched":
            continue
        if not filename.startswith(("<frozen ", STANDARD_LIBRARY)) or is_site_path(filename):
            return _Caller(modules, functions, frame)
        modules.add(frame.f_globals.get("__name__", ""))
        functions.append(frame.f_code.co_name)
    return _Caller(modules, functions, None)


def _origin(frame: FrameType | None) -> str:
    """On whose behalf a library is working: the "user", its own "import", or a "stage"."""
    for outer in _frames(frame):
        if is_user_file(outer.f_code.co_filename):
            return "user"
        if outer.f_code.co_filename.startswith("<frozen importlib"):
            return "import"
    return "stage" if threading.current_thread() is threading.main_thread() else "user"


def _wrap_query(name: str, notify: Callable[[object], None], tracker: Tracker) -> None:
    original = getattr(os, name)

    @functools.wraps(original)
    def query(path: Any, *args: Any, **kwargs: Any) -> Any:
        if tracker.listening and kwargs.get("dir_fd") is None:
            notify(path)
        return original(path, *args, **kwargs)

    _replace(name, query)


def _replace(name: str, function: Callable[..., Any]) -> None:
    for supported in (
        os.supports_dir_fd,
        os.supports_fd,
        os.supports_follow_symlinks,
        os.supports_effective_ids,
    ):
        if getattr(os, name) in supported:
            supported.add(function)
    setattr(os, name, function)


class _Entry:
    """A `DirEntry` whose `stat` can be seen."""

    def __init__(self, entry: "os.DirEntry[str]") -> None:
        self._entry = entry

    def __getattr__(self, name: str) -> Any:
        return getattr(self._entry, name)

    def __fspath__(self) -> str:
        return self._entry.path

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        return os.stat(self._entry.path, follow_symlinks=follow_symlinks)


class _Entries:
    def __init__(self, entries: Any) -> None:
        self._entries = entries
        self.close = entries.close

    def __iter__(self) -> "_Entries":
        return self

    def __next__(self) -> _Entry:
        return _Entry(next(self._entries))

    def __enter__(self) -> "_Entries":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _wrap_scandir() -> None:
    original = os.scandir

    def scandir(path: Any = None) -> Any:
        by_user = is_user_file(sys._getframe(1).f_code.co_filename) and not isinstance(path, int)
        return _Entries(original(path)) if by_user else original(path)

    _replace("scandir", scandir)


def _acts_for_caller(frame: FrameType) -> bool:
    """Text that `exec` or `runpy` runs has no file of its own to tell whose it is."""
    is_text = not frame.f_code.co_filename.startswith(("/", "<frozen "))
    return is_text or frame.f_globals.get("__name__") in _ENVIRONMENT_ACCESS


def _wrap_environment(tracker: Tracker) -> None:
    def wrap(method: str, read: Callable[..., str]) -> None:
        original = getattr(type(os.environ), method)

        def access(self: Any, *args: Any) -> Any:
            frames = _frames(sys._getframe(1))
            asker = next(filterfalse(_acts_for_caller, frames), None)
            if asker and is_user_file(asker.f_code.co_filename) and tracker.listening:
                tracker.note(read(*args))
            return original(self, *args)

        setattr(type(os.environ), method, access)

    wrap("__getitem__", lambda name: f"env:{os.fsdecode(name)}")
    for method in ("__iter__", "__len__", "__repr__"):
        wrap(method, lambda: "environment:")
