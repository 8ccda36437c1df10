"""The targets as doit tasks. A project's `dodo.py` is one line:

from modelmake.dodo import DOIT_CONFIG, task_targets
"""

import atexit
import sys
import threading
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import TracebackType
from typing import Any, ClassVar

from doit.dependency import UptodateCalculator
from doit.exceptions import TaskFailed
from doit.reporter import ConsoleReporter

from modelmake.cli import terminal
from modelmake.cli.interrupts import interruptible
from modelmake.core.base.errors import ModelmakeError, UsageError
from modelmake.core.base.toposort import toposort
from modelmake.core.build.build import Build
from modelmake.core.build.scheduler import TASK_META, task_graph
from modelmake.core.graph.action import Action, actions_for
from modelmake.core.graph.events import Listener
from modelmake.core.graph.results import BuildResult, TargetResult
from modelmake.core.graph.target import TargetNode
from modelmake.core.settings.options import BuildOptions
from modelmake.workspace import last_build, preflight
from modelmake.workspace.workspace import Workspace

__all__ = ["DOIT_CONFIG", "task_targets"]

_SECONDS_TO_STOP = 1.0


class _Refused(SystemExit):
    """Ends doit with the status of bad usage. doit raises it anew, with a text, if it comes from a thread."""

    def __init__(self, *_: object) -> None:
        super().__init__(2)


@contextmanager
def _refusing() -> Iterator[None]:
    """Report a bad declaration or a missing input as `compile` does."""
    try:
        yield
    except UsageError as error:
        terminal.error(str(error))
        raise _Refused from None


class _Reporter(ConsoleReporter):  # type: ignore[misc]
    """doit's usual output. Only a reporter is told which tasks were asked for, before any has run."""

    check: ClassVar[Callable[[Collection[str]], None] | None] = None
    """Checks the inputs of the targets with these names."""

    def initialize(self, tasks: Mapping[str, Any], selected_tasks: Sequence[str]) -> None:
        needed, waiting = set(), list(selected_tasks)
        while waiting:
            if (name := waiting.pop()) not in needed:
                needed.add(name)
                waiting += [*tasks[name].task_dep, *tasks[name].setup_tasks, *tasks[name].calc_dep]
        # One of the user's tasks may write an input. Each action then has its own checked as its turn comes.
        if _Reporter.check and all(tasks[name].meta == TASK_META for name in needed):
            _Reporter.check(needed)


# The tasks share one engine, so `doit -n` must give them threads. The work is done in worker processes.
DOIT_CONFIG: dict[str, Any] = {"par_type": "thread", "reporter": _Reporter}


def task_targets() -> Iterator[dict[str, Any]]:
    """One task for each target, named as the target, and hidden ones for its actions."""
    cleanup = ExitStack()
    atexit.register(cleanup.close)
    interrupted = _end_quietly_on_interrupt(cleanup)
    with _refusing():
        workspace = Workspace(Path.cwd())
        asked = workspace.targets.select([])
    # doit itself decides whether to go on after a failure.
    build = cleanup.enter_context(workspace.build(asked, BuildOptions(keep_going=True)))
    tried: set[Action] = set()
    running: set[Action] = set()
    cleanup.callback(_conclude, build, tried, interrupted)
    cleanup.callback(_cancel, build, running)
    targets = {target.name: target for target in build.targets}

    def check(names: Collection[str]) -> None:
        chosen = toposort((t for t in asked if t.name in names), lambda target: target.checked_sources)
        outputs = [
            *(t.files for t in chosen if t.name in names),
            *(c for t in chosen for c in build.statuses.check(t)),
        ]
        with _refusing():
            for action in actions_for(outputs):
                preflight.check(targets[action.target], [action], build.lookup.snapshot)

    _Reporter.check = check

    def run_action(action: Action) -> object:
        tried.add(action)
        build.statuses.note_used([action])
        with _refusing():
            preflight.check(targets[action.target], [action], build.lookup.snapshot)
        running.add(action)
        try:
            return build.run_action(action) or _failure(build, targets[action.target])
        finally:
            running.discard(action)

    def finish(target: TargetNode) -> object:
        return _uploaded(build, build.finish(target)) or _failure(build, target)

    def verify(target: TargetNode) -> object:
        return not target.gates or build.verify(target) or _failure(build, target)

    # A target waits for its sources to be checked, not written: only what is asked for goes to build/.
    actions = actions_for(build.needs(build.targets))
    for task in task_graph(
        build, actions, build.targets, run_action, finish, finish_sources=False, verify=verify
    ):
        if (target := targets.get(task["basename"])) is None:
            yield task
        elif target in build.statuses.asked:
            yield from _visible_tasks(build, target, task, workspace.targets.projects.current)


def _visible_tasks(
    build: Build, target: TargetNode, task: dict[str, Any], project: str
) -> Iterator[dict[str, Any]]:
    def clean() -> None:
        build.outputs.remove(target.name)

    doc = f"{target.rule}, to {build.outputs.label(target.name)}"
    yield task | {"doc": doc, "uptodate": [_UpToDate(build, target)], "clean": [clean]}
    # With dodo.py in a member project, its targets also go by their short names.
    if (short := target.name.removeprefix(f"{project}/")) != target.name:
        alias = {"basename": short, "actions": None, "task_dep": [target.name], "meta": TASK_META}
        yield alias | {"doc": f"the same as {target.name}", "clean": [clean]}


def _end_quietly_on_interrupt(cleanup: ExitStack) -> threading.Event:
    """Have Ctrl-C and SIGTERM end doit with one line and the status 130. The event is then set."""
    interrupted, plain_hook = threading.Event(), sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
        if not isinstance(error, KeyboardInterrupt):
            plain_hook(kind, error, traceback)
            return
        interrupted.set()
        cleanup.close()
        terminal.error("interrupted")
        raise SystemExit(130)

    sys.excepthook = hook
    if threading.current_thread() is threading.main_thread():
        cleanup.enter_context(interruptible())
    return interrupted


def _cancel(build: Build, running: Collection[Action]) -> None:
    """Kill the actions that doit's threads are still running, and give those threads a moment to end."""
    if running:
        build.signals.stopped.set()
        build.signals.cancelled.set()
        deadline = time.monotonic() + _SECONDS_TO_STOP
        while running and time.monotonic() < deadline:
            time.sleep(0.01)


def _conclude(build: Build, tried: set[Action], interrupted: threading.Event) -> None:
    """Show the warnings, and save the build for `compile report`.

    doit does not tell which targets it was asked for, so they are inferred from the actions that it tried.
    """
    names = {action.target for action in tried}
    unfinished = (
        {action.target for action in tried if action not in build.lookup.resolved}
        if interrupted.is_set()
        else set()
    )
    results: dict[str, TargetResult] = {}
    for target in toposort((t for t in build.targets if t.name in names), lambda target: target.sources):
        result = build.target_result(target)
        # `finish` is not called for a target that was up to date, or only a source.
        sources_ok = all(results[s.name].status not in ("failed", "skipped") for s in target.checked_sources)
        is_checked = all(check.action in build.lookup.resolved for check in build.statuses.judged(target))
        if result.status == "skipped" and sources_ok and is_checked and target.name not in unfinished:
            result = build.target_result(target, TargetResult(target.name, "fresh"))
        results[target.name] = result
    if results:
        asked = {target.name for target in build.targets if target.files.action in tried}
        outcome = BuildResult(results, "interrupted" if interrupted.is_set() else build.error)
        last_build.save(build, outcome, asked)
        for text in outcome.warnings:
            Listener().notice(text)


def _failure(build: Build, target: TargetNode) -> object:
    return TaskFailed(build.target_result(target).error or f'a source of "{target.name}" failed')


def _uploaded(build: Build, done: bool) -> bool:
    """Return `done`, after waiting for the uploads if it is true. doit has no step at the end for that."""
    if done:
        build.upload()
    return done


class _UpToDate(UptodateCalculator):  # type: ignore[misc]
    """Tells doit whether a target is up to date. doit gives this class all tasks, the user's among them."""

    _users_tasks: ClassVar[list[Any] | None] = None

    def __init__(self, build: Build, target: TargetNode) -> None:
        super().__init__()
        self._build, self._target = build, target

    def __call__(self) -> bool:
        build = self._build
        if _UpToDate._users_tasks is None:
            _UpToDate._users_tasks = [task for task in self.tasks_dict.values() if task.meta != TASK_META]
        # One of the user's tasks may have written an input since we last looked.
        if any(task.executed for task in _UpToDate._users_tasks):
            build.rebuilder.restart(build.lookup)
        try:
            return _uploaded(build, build.statuses.of(self._target, build.lookup).status == "fresh")
        except (ModelmakeError, OSError):
            return False
