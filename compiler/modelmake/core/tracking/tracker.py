"""A worker's journal of reads. `watch` sees them happen; this decides what each one is recorded as.

Each read is sent to the main process as it is made, with a witness: the value that the worker saw, or for
a file's content, its stamp. If the witness no longer holds when the action ends, the result is void.
"""

import os
import re
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import ModuleSpec
from typing import Any, ClassVar

from modelmake.core.base.hashing import StrPath
from modelmake.core.base.paths import workspace_path
from modelmake.core.base.stamps import settled_stamp
from modelmake.core.inputs.module_paths import is_installed, is_user_file
from modelmake.core.inputs.reads import compound, observe, syntax_hash, twin
from modelmake.core.store.blobs import Store
from modelmake.core.tracking.importer import Importer, ImportWatcher
from modelmake.core.worker.preloaded import Preloaded
from modelmake.core.worker.protocol import WorkRequest

_NOT_FILES = re.compile(r"/(proc|sys|dev(?!/shm/))/")


class Tracker(ImportWatcher):
    current: ClassVar["Tracker | None"] = None

    def __init__(self, request: WorkRequest, send: Callable[..., None], preloaded: Preloaded) -> None:
        self.root = request.root
        self.importer = Importer(request.root, request.project, self)
        self.runs_user_code = False
        self.sources: set[str] = set()
        """The user's modules that have been loaded."""
        self.on_import: dict[str, Callable[[Any], None]] = {}
        """Functions to call with a module, once it has been imported."""
        self._send = send
        self._seen: set[str] = set()
        self._tops = set(preloaded.modules)
        self._own_files: set[str] = set()
        ours = (request.scratch.parent, request.log_folder, Store(request.store_folder).root)
        self._own_folders = tuple(f"{folder}/" for folder in ours)
        self._outputs = f"{request.build_folder}/"
        self._thread = threading.local()
        self._started = time.time_ns()
        send("imported", preloaded.modules)
        for file in preloaded.files:
            self._note_path("module" if file.endswith(".py") else "file", file)

    @contextmanager
    def tracking(self) -> Iterator[None]:
        Tracker.current = self
        try:
            with self.importer.installed():
                yield
        finally:
            Tracker.current = None

    @property
    def listening(self) -> bool:
        """False while the tracker itself is looking at files."""
        return Tracker.current is self and not getattr(self._thread, "busy", False)

    def note(self, read: str, value: str | None = None, *, stamp: str | None = None, why: str = "") -> None:
        if read not in self._seen:
            self._seen.add(read)
            self._send("read", read, value, stamp, why)

    def matters(self, path: str) -> bool:
        """Whether an absolute path can be an input at all."""
        is_own = path in self._own_files or (path + "/").startswith(self._own_folders)
        return not (is_own or _NOT_FILES.match(path) or is_installed(path))

    def exists(self, path: str) -> bool:
        with self._busy():
            return os.path.lexists(path)

    def read(self, kind: str, path: StrPath) -> None:
        """Record a read that is about to be made."""
        with self._busy():
            full = os.path.join(os.getcwd(), path)
            if not self.matters(full) or f"{kind}:{workspace_path(self.root, full)}" in self._seen:
                return
            if kind == "file":
                self._note_path(kind, full, stamp=settled_stamp(full))
            # A search of the whole project also walks the build folder, which every build changes.
            elif not f"{full}/".startswith(self._outputs):
                self._note_path(kind, full, observe(kind, full))

    def changing(self, path: str, *, replaced: bool) -> None:
        """The action is about to write or remove `path`. If it is `replaced`, nothing of it stays."""
        with self._busy():
            if not self.matters(path):
                return
            name = workspace_path(self.root, path)
            if f"file:{name}" in self._seen and self._is_new(path):
                self._send("forget", f"file:{name}")
            elif f"file:{name}" in self._seen:
                self._send("changing", f"file:{name}", observe("file", path))
            reads = [f"{kind}:{name}" for kind in ("exists", "size", "link", "listing")]
            reads.append(f"listing:{workspace_path(self.root, os.path.dirname(path))}")
            for read in self._seen.intersection(reads):
                self._send("changing", read, None)
            if replaced and not os.path.isdir(path):
                self._own_files.add(path)

    def own_folder(self, path: str) -> None:
        self._own_folders += (f"{path}/",)

    def compiled(self, path: str, source: bytes) -> None:
        if self.matters(path):
            self.sources.add(path)
            self._note_path("module", path, syntax_hash(source), why=self._imported_by())

    def looked_for(self, name: str, search: Sequence[str], found: str) -> None:
        # A folder that the action made up, and put on sys.path, is gone by the time anyone looks again.
        kept = [entry for entry in search if not f"{self.root / entry}/".startswith(self._own_folders)]
        if len(kept) == len(search):
            self.note(compound("import", name, search), found)

    def found(self, name: str, spec: ModuleSpec | None) -> None:
        top = name.partition(".")[0]
        if top not in self._tops and top not in sys.stdlib_module_names and (spec or top in sys.modules):
            self._tops.add(top)
            self._send("imported", [top])
        if spec is None:
            return
        origin = getattr(spec.loader, "archive", spec.origin)
        if spec.has_location and origin and not origin.lower().endswith(".py"):
            self.read("file", origin)
        if name in self.on_import and spec.loader:
            execute, then = spec.loader.exec_module, self.on_import.pop(name)

            def execute_then(module: Any) -> None:
                execute(module)
                then(module)

            spec.loader.exec_module = execute_then  # type: ignore[method-assign]

    def _note_path(
        self, kind: str, path: str, value: str | None = None, *, stamp: str | None = None, why: str = ""
    ) -> None:
        with self._busy():
            name = workspace_path(self.root, path)
        self.note(f"{kind}:{name}", value, stamp=stamp, why=why)
        if os.path.isabs(name):
            self.note(twin(f"{kind}:{name}", str(self.root)))

    def _is_new(self, path: str) -> bool:
        """Whether native code or a subprocess of this action made the file, which we could not see."""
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
        before = getattr(self._thread, "busy", False)
        self._thread.busy = True
        try:
            yield
        finally:
            self._thread.busy = before
