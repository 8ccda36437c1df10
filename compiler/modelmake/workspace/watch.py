"""`compile watch`: builds again after each change, on workers that stay warm."""

import gc
import importlib
import os
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from modelmake.core.graph.action import actions_for
from modelmake.core.graph.events import Listener
from modelmake.core.graph.results import BuildResult
from modelmake.core.graph.target import TargetNode
from modelmake.core.inputs.reads.files import FileRead, GlobRead
from modelmake.core.settings.options import BuildOptions
from modelmake.core.worker.pool import Pool
from modelmake.workspace import lockfile
from modelmake.workspace.rules_reads import track_rules
from modelmake.workspace.run_build import run_build
from modelmake.workspace.selection import Selection
from modelmake.workspace.settings import no_project
from modelmake.workspace.watched_reads import TOOLCHAIN, WatchedReads
from modelmake.workspace.workspace import Workspace


class Watch:
    """A series of builds. `tell` is given the name of a file that is waited for, as it is being written."""

    def __init__(
        self,
        start: Path,
        selection: Selection | Sequence[str],
        options: BuildOptions,
        tell: Callable[[str], None],
    ) -> None:
        self._start = start.resolve()
        self._selection = selection
        self._options = options
        self._tell = tell
        workspace = Workspace(start)
        self._context, self._projects = workspace.context, workspace.settings.projects
        self._watched = WatchedReads(self._context)
        self._watched.add(TOOLCHAIN)
        self._toolchain = dict(self._watched.states)
        self._pool = Pool(lambda: dict(self._context.environment))

    def close(self) -> None:
        self._pool.close()

    def build(self, listener: Listener) -> BuildResult:
        """Build once. It raises what `compile build` would, and even then watches all that was read."""
        self._watched = watched = WatchedReads(self._context)
        watched.states |= self._toolchain
        watched.add([FileRead.of("pyproject.toml"), FileRead.of(lockfile.NAME)])
        with _as_in_a_new_process():
            workspace = self._load()
            with workspace.build(self._select(workspace), self._options, listener, self._pool) as build:
                actions = [action for node in build.targets for action in node.actions]
                watched.wait_for_writers(declared := watched.declared(actions), self._tell)
                watched.add(declared)
                try:
                    result = run_build(build)
                finally:
                    watched.add_seen(build.rebuilder.seen())
                    watched.add(build.rebuilder.self_changed)
                    if workspace.lock_file.is_written:
                        watched.add([FileRead.of(lockfile.NAME)])
                checks = {check for node in build.targets if (check := node.checks.get(self._options.verify))}
                needed = actions_for([*(node.files for node in build.statuses.asked), *checks])
                actions_checking = {check.action for check in checks}
                build.executor().priorities.warm(needed, actions_checking, build.lookup)
                return result

    def wait(self) -> Collection[str]:
        """Return the reads that have changed since the last build."""
        gc.collect()
        return self._watched.wait_for_change(self._tell)

    def _load(self) -> Workspace:
        """The workspace as it is now. A `rules/` folder can be gone for a moment, as in a rebase."""
        self._watch_rules()
        workspace, root = Workspace(self._start), self._context.root
        # Without `rules/`, the search for the workspace goes on upward, and may find another.
        if workspace.root in root.parents and not (root / "rules").is_dir():
            raise no_project(root)
        self._context, self._projects = workspace.context, workspace.settings.projects
        self._watch_rules()
        return workspace

    def _watch_rules(self) -> None:
        reads = (GlobRead.of(os.path.normpath(f"{p}/rules/*.[pP][yY]")) for p in (".", *self._projects))
        self._watched.add([read for read in reads if read not in self._watched.states])

    def _select(self, workspace: Workspace) -> list[TargetNode]:
        reads = track_rules(workspace)
        try:
            return workspace.targets.select(self._selection)
        finally:
            for reported in reads.values():
                self._watched.add_reported(reported)


@contextmanager
def _as_in_a_new_process() -> Iterator[None]:
    """Restore the environment afterwards, or the next build would take a rule's variable for the user's."""
    environment = dict(os.environ)
    importlib.invalidate_caches()
    try:
        yield
    finally:
        for name in os.environ.keys() - environment.keys():
            del os.environ[name]
        os.environ.update(environment)
