"""The read tracker: the one object to which the hooks, the importer and the stages report.

Where the kernel reports accesses too, the account of paths is kept by the worker's listener, which sees every
write. The tracker then passes on what it is told of paths.
"""

import os
import sys
import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import Any, ClassVar, Concatenate, ParamSpec

from modelmake.core.base.hashing import StrPath
from modelmake.core.base.paths import workspace_path
from modelmake.core.inputs.module_paths import INSTALLED, is_installed, is_user_file
from modelmake.core.inputs.reads import Read, files
from modelmake.core.inputs.reads.code import ImportRead
from modelmake.core.inputs.reads.environment import TrackerRead
from modelmake.core.inputs.syntax import syntax_hash
from modelmake.core.tracking import store_thread
from modelmake.core.tracking.importer import Importer, ImportWatcher
from modelmake.core.tracking.installed_reads import InstalledReads
from modelmake.core.tracking.kernel import KernelReads
from modelmake.core.tracking.path_reads import PathReads
from modelmake.core.tracking.places import NOT_FILES
from modelmake.core.tracking.supervisor import RefusedError

_P = ParamSpec("_P")


class Tracker(ImportWatcher):
    """Reports reads to `send`, as messages for `ReportedReads`."""

    current: ClassVar["Tracker | None"] = None
    """The tracker that the hooks report to."""

    def __init__(self, root: Path, project: str, build_folder: Path, send: Callable[..., None]) -> None:
        self.root = root
        self.importer = Importer(root, project, self)
        self.installed = InstalledReads(send)
        self.uses_kernel = False
        self.wants_store_thread = False
        """Whether `use_kernel` is to leave a thread for `store_thread.call` out of the filter."""
        self.counts_every_caller = False
        """Whether reads that libraries make on their own account count too. They do for rules files."""
        self.sources: set[str] = set()
        """The user's modules that have been loaded."""
        self.stored: tuple[str, ...] = ()
        """The store's folders of blobs and records. They hold no links, so those are not looked for."""
        self._on_import: dict[str, Callable[[Any], None]] = {}
        self._send = send
        self._seen: set[Read] = set()
        self._paths = PathReads(root, build_folder, send)
        self._thread = threading.local()

    @classmethod
    def listening(cls) -> "Tracker | None":
        """The current tracker, unless it is itself looking at files."""
        tracker = cls.current
        return tracker if tracker and not getattr(tracker._thread, "busy", False) else None

    @property
    def runs_user_code(self) -> bool:
        return self._paths.runs_user_code

    def use_kernel(self) -> None:
        """Have the kernel report accesses, if it will. The caller goes on in a child process."""
        with suppress(RefusedError):
            KernelReads(self._paths, self.installed, self._send).start(
                with_store_thread=self.wants_store_thread
            )
            self.uses_kernel = True

    def start_user_code(self) -> None:
        """Count reads outside the workspace from now on. Until then they are only those of libraries."""
        store_thread.stop()
        self._report_to_both(PathReads.start_user_code)
        self._send("user code")
        if not self.uses_kernel:
            self.note(TrackerRead.of())

    def finish(self) -> None:
        if self.uses_kernel:
            KernelReads.tell("finish")
        else:
            self.report(PathReads.finish)

    def report(
        self, method: Callable[Concatenate[PathReads, _P], None], *args: _P.args, **_: _P.kwargs
    ) -> None:
        """Call a method of the `PathReads` that keeps the account, with positional arguments."""
        if self.uses_kernel:
            KernelReads.tell("paths", method, args)
        else:
            with self._busy():
                method(self._paths, *args, **_)

    def judged(self, path: str, *, lists: bool = False) -> None:
        """Say that this thread's next system call on `path` has been judged, as a read or as none."""
        if self.uses_kernel:
            KernelReads.tell("judged", path, lists)

    def note(self, read: Read, value: str | None = None, *, why: str = "") -> None:
        """Report a read that is not of a path, unless that has been done."""
        if read not in self._seen:
            self._seen.add(read)
            self._send("read", read, value, None, why)

    def note_path(self, kind: type[Read], path: str) -> None:
        """Report a read of an absolute path that was made earlier."""
        self.report(PathReads.note, kind.of(workspace_path(self.root, path)), path)

    def note_modules(self, names: Collection[str]) -> None:
        self.installed.imported(names)

    def source(self, path: str) -> str | None:
        """The path that an access to the absolute `path` gets its data from, if that can be an input."""
        if is_installed(path) or (path.startswith(self.stored) and "/../" not in path):
            return None
        if self.uses_kernel:
            # The listener follows the code's own links, as it does for native code.
            is_own = "/../" not in path and self._paths.is_own(path)
            return None if is_own or NOT_FILES.match(f"{path}/") else path
        with self._busy():
            source = self._paths.source(path)
        return None if source is None or is_installed(source) else source

    def read(self, kind: type[files.PathRead], path: StrPath) -> None:
        """Report a read of a path that is about to be made, if the path matters."""
        if not is_installed(full := os.path.join(os.getcwd(), path)):
            self.report(PathReads.read, kind, full)

    def own_folder(self, path: StrPath) -> None:
        """Ignore all reads in a folder from now on."""
        self._report_to_both(PathReads.own_folder, os.path.abspath(path))

    def compiled(self, path: str, source: bytes) -> None:
        if self.source(path):
            self.sources.add(path)
            self.report(PathReads.imported, path, syntax_hash(source), self._imported_by())

    def looked_for(self, name: str, search: Sequence[str], found: str) -> None:
        if found == INSTALLED and name not in sys.stdlib_module_names:
            self.installed.imported([name], by_user=True)
        # A temporary folder that the code put on sys.path is gone by the time anyone looks again.
        if not any(self._paths.is_own(str(self.root / entry)) for entry in search):
            self.note(ImportRead.of_parts(name, search), found)

    def found(self, name: str, spec: ModuleSpec | None) -> None:
        top = name.partition(".")[0]
        if top not in sys.stdlib_module_names and (spec or top in sys.modules):
            self.installed.imported([top])
        if spec is None:
            return
        origin = getattr(spec.loader, "archive", spec.origin)
        if spec.has_location and origin and not origin.lower().endswith(".py"):
            self.read(files.FileRead, origin)
        if name in self._on_import and spec.loader:
            execute, then = spec.loader.exec_module, self._on_import.pop(name)

            def execute_then(module: Any) -> None:
                execute(module)
                then(module)

            spec.loader.exec_module = execute_then  # type: ignore[method-assign]

    def when_imported(self, name: str, then: Callable[[Any], None]) -> None:
        """Call `then` with a module: now if it is loaded, and otherwise once it has been."""
        if name in sys.modules:
            then(sys.modules[name])
        else:
            self._on_import[name] = then

    def _report_to_both(self, method: Callable[..., None], *args: object) -> None:
        self.report(method, *args)
        if self.uses_kernel:
            with self._busy():
                method(self._paths, *args)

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
