"""The read tracker: turns what the hooks and the importer see into reads, and reports each once.

A read is reported as it is made, with its value, or for a file's bytes with the file's stamp. If that has
changed when the action ends, its result is thrown away.
"""

import os
import re
import sys
import threading
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import Any, ClassVar

from modelmake.core.base.hashing import StrPath
from modelmake.core.base.paths import workspace_path
from modelmake.core.base.stamps import settled_stamp
from modelmake.core.inputs.module_paths import is_installed, is_user_file
from modelmake.core.inputs.reads import Read, files
from modelmake.core.inputs.reads.code import ImportRead
from modelmake.core.inputs.syntax import syntax_hash
from modelmake.core.tracking.importer import Importer, ImportWatcher

_NOT_FILES = re.compile(r"/(proc|sys|dev(?!/shm/))/")


class Tracker(ImportWatcher):
    """Reports reads to `send`, as messages for `ReportedReads`.

    In the folder `volatile`, which every build changes, only reads of a file's bytes count.
    """

    current: ClassVar["Tracker | None"] = None
    """The tracker that the hooks report to."""

    def __init__(self, root: Path, project: str, volatile: Path, send: Callable[..., None]) -> None:
        self.root = root
        self.importer = Importer(root, project, self)
        self.runs_user_code = False
        self.counts_every_caller = False
        """Whether reads that libraries make on their own account count too. They do for rules files."""
        self.sources: set[str] = set()
        """The user's modules that have been loaded."""
        self.on_import: dict[str, Callable[[Any], None]] = {}
        """Functions to call with a module, once it has been imported."""
        self._send = send
        self._seen: set[Read] = set()
        self._modules: set[str] = set()
        self._own_files: set[str] = set()
        self._own_folders: tuple[str, ...] = ()
        self._volatile = f"{volatile}/"
        self._thread = threading.local()
        self._started = time.time_ns()

    @classmethod
    def listening(cls) -> "Tracker | None":
        """The current tracker, unless it is itself looking at files."""
        tracker = cls.current
        return tracker if tracker and not getattr(tracker._thread, "busy", False) else None

    def note(self, read: Read, value: str | None = None, *, stamp: str | None = None, why: str = "") -> None:
        """Report a read, unless that has been done."""
        if read not in self._seen:
            self._seen.add(read)
            self._send("read", read, value, stamp, why)

    def note_path(self, kind: type[Read], path: str, value: str | None = None, **details: str) -> None:
        """Report a read of an absolute path. `details` are as for `note`."""
        with self._busy():
            read = kind.of(workspace_path(self.root, path))
        self.note(read, value, **details)
        if os.path.isabs(read.name):
            self.note(files.RelativeRead.of_parts(read, os.path.relpath(read.name, self.root)))

    def note_modules(self, names: Collection[str]) -> None:
        self._modules.update(names)
        self._send("imported", names)

    def matters(self, path: str) -> bool:
        """Whether an absolute path can be an input at all."""
        is_own = path in self._own_files or (path + "/").startswith(self._own_folders)
        return not (is_own or _NOT_FILES.match(path) or is_installed(path))

    def exists(self, path: str) -> bool:
        with self._busy():
            return os.path.lexists(path)

    def read(self, kind: type[files.PathRead], path: StrPath) -> None:
        """Report a read of a path that is about to be made, if the path matters."""
        with self._busy():
            full = os.path.join(os.getcwd(), path)
            if not self.matters(full) or (read := kind.of(workspace_path(self.root, full))) in self._seen:
                return
            if kind is files.FileRead:
                self.note_path(kind, full, stamp=settled_stamp(full))
            elif not f"{full}/".startswith(self._volatile):
                self.note_path(kind, full, read.observe_at(full))

    def changing(self, path: str, *, replaced: bool) -> None:
        """Report that `path` is about to be written or removed. If it is `replaced`, none of it stays."""
        with self._busy():
            if not self.matters(path):
                return
            content = files.FileRead.of(name := workspace_path(self.root, path))
            if content in self._seen and self._is_new(path):
                self._send("forget", content)
            elif content in self._seen:
                self._send("changing", content, content.observe_at(path))
            kinds = (files.ExistsRead, files.SizeRead, files.LinkRead, files.ListingRead)
            parent = files.ListingRead.of(workspace_path(self.root, os.path.dirname(path)))
            for read in self._seen.intersection([*(kind.of(name) for kind in kinds), parent]):
                self._send("changing", read, None)
            if replaced and not os.path.isdir(path):
                self._own_files.add(path)

    def own_folder(self, path: StrPath) -> None:
        """Ignore all reads in a folder from now on."""
        self._own_folders += (f"{path}/",)

    def compiled(self, path: str, source: bytes) -> None:
        if self.matters(path):
            self.sources.add(path)
            self.note_path(files.ModuleRead, path, syntax_hash(source), why=self._imported_by())

    def looked_for(self, name: str, search: Sequence[str], found: str) -> None:
        # A temporary folder that the code put on sys.path is gone by the time anyone looks again.
        if not any(f"{self.root / entry}/".startswith(self._own_folders) for entry in search):
            self.note(ImportRead.of_parts(name, search), found)

    def found(self, name: str, spec: ModuleSpec | None) -> None:
        top = name.partition(".")[0]
        if top not in self._modules and top not in sys.stdlib_module_names and (spec or top in sys.modules):
            self.note_modules([top])
        if spec is None:
            return
        origin = getattr(spec.loader, "archive", spec.origin)
        if spec.has_location and origin and not origin.lower().endswith(".py"):
            self.read(files.FileRead, origin)
        if name in self.on_import and spec.loader:
            execute, then = spec.loader.exec_module, self.on_import.pop(name)

            def execute_then(module: Any) -> None:
                execute(module)
                then(module)

            spec.loader.exec_module = execute_then  # type: ignore[method-assign]

    def _is_new(self, path: str) -> bool:
        """Whether a file outside the workspace was made during this run, by native code or a subprocess."""
        try:
            return os.stat(path).st_ctime_ns > self._started and not path.startswith(f"{self.root}/")
        except OSError:
            return False

    def _imported_by(self) -> str:
        frame = sys._getframe()
        while frame.f_back:
            frame = frame.f_back
            if is_user_file(frame.f_code.co_filename):
                return f"imported by {workspace_path(self.root, frame.f_code.co_filename)}"
        return ""

    @contextmanager
    def _busy(self) -> Iterator[None]:
        """Keep the tracker's own looks at files from being reported as reads."""
        before = getattr(self._thread, "busy", False)
        self._thread.busy = True
        try:
            yield
        finally:
            self._thread.busy = before
