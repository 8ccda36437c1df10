"""Builds again and again on warm workers, and knows each time what to follow until the next."""

import gc
import importlib
import os
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from modelmake.core.build import scheduler
from modelmake.core.cache.lookup import actions_for
from modelmake.core.graph.events import Listener
from modelmake.core.graph.results import BuildResult
from modelmake.core.graph.target import TargetNode
from modelmake.core.settings.options import BuildOptions
from modelmake.core.worker.pool import Pool
from modelmake.workspace import lockfile
from modelmake.workspace.followed import TOOLCHAIN, Followed
from modelmake.workspace.workspace import Workspace


class Watch:
    """`tell` is given the name of a file that it waits for, since that is still being written."""

    def __init__(
        self, start: Path, patterns: Sequence[str], options: BuildOptions, tell: Callable[[str], None]
    ) -> None:
        self._start = start.resolve()
        self._patterns = patterns
        self._options = options
        self._tell = tell
        self._context = Workspace(start).context
        self._followed = Followed(self._context)
        self._toolchain = self._followed.witnesses(TOOLCHAIN)
        self._pool = Pool()

    def close(self) -> None:
        self._pool.close()

    def build(self, listener: Listener) -> BuildResult:
        """It raises what `compile build` would. Whatever happens, it leaves the right things followed."""
        self._followed = followed = Followed(self._context)
        followed.add_witnessed(self._toolchain)
        followed.add(["file:pyproject.toml", f"file:{lockfile.NAME}"])
        with _as_in_a_new_process():
            workspace = Workspace(self._start)
            self._context = workspace.context
            with workspace.build(self._select(workspace), self._options, listener, self._pool) as build:
                actions = [action for goal in build.goals for action in goal.actions]
                followed.wait_for_writers(declared := followed.declared(actions), self._tell)
                followed.add(declared)
                try:
                    result = scheduler.run(build)
                finally:
                    followed.add_seen(build.rebuilder.seen())
                    followed.add(build.rebuilder.self_changed)
                    if workspace.lock_file.is_written:
                        followed.add([f"file:{lockfile.NAME}"])
                checks = {check for goal in build.goals if (check := goal.checks.get(self._options.verify))}
                needed = actions_for([*(goal.files for goal in build.asked), *checks])
                build.executor().priorities.warm(needed, {check.action for check in checks})
                return result

    def wait(self) -> Collection[str]:
        """Return the reads that have changed since the last build."""
        gc.collect()
        return self._followed.wait_for_change(self._tell)

    def _select(self, workspace: Workspace) -> list[TargetNode]:
        projects = (".", *workspace.settings.projects)
        self._followed.add(f"matches:{os.path.normpath(f'{p}/rules/*.[pP][yY]')}" for p in projects)
        reads: dict[str, dict[str, str | None]] = {}
        workspace.targets.rules_reads = reads
        try:
            return workspace.targets.select(self._patterns)
        finally:
            for witnesses in reads.values():
                self._followed.add_witnessed(witnesses)


@contextmanager
def _as_in_a_new_process() -> Iterator[None]:
    """A rules file may set a variable, which the next build would take for the user's."""
    environment = dict(os.environ)
    importlib.invalidate_caches()
    try:
        yield
    finally:
        for name in os.environ.keys() - environment.keys():
            del os.environ[name]
        os.environ.update(environment)
