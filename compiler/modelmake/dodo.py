"""The targets as doit tasks. A project's `dodo.py` is one line:

from modelmake.dodo import DOIT_CONFIG, task_targets
"""

import atexit
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

from doit.dependency import UptodateCalculator
from doit.exceptions import TaskFailed

from modelmake.core.base.errors import ModelmakeError, UsageError
from modelmake.core.base.toposort import toposort
from modelmake.core.build import last_build, preflight
from modelmake.core.build.build import Build, Finish
from modelmake.core.build.scheduler import OURS, task, task_name
from modelmake.core.cache.lookup import actions_for
from modelmake.core.graph.action import Action
from modelmake.core.graph.events import Listener
from modelmake.core.graph.results import BuildResult, TargetResult
from modelmake.core.graph.target import TargetNode
from modelmake.core.settings.options import BuildOptions
from modelmake.workspace.workspace import Workspace

__all__ = ["DOIT_CONFIG", "task_targets"]

# The tasks share one engine, so `doit -n` must give them threads. The work is done in worker processes.
DOIT_CONFIG: dict[str, Any] = {"par_type": "thread"}


def task_targets() -> Iterator[dict[str, Any]]:
    """One task for each target, named as the target, and hidden ones for its actions."""
    try:
        workspace = Workspace(Path.cwd())
        goals = workspace.targets.select([])
    except UsageError as error:
        print(f"error: {error}", file=sys.stderr)
        raise SystemExit(2) from None
    cleanup = ExitStack()
    atexit.register(cleanup.close)
    # doit itself decides whether to go on after a failure.
    build = cleanup.enter_context(workspace.build(goals, BuildOptions(keep_going=True)))
    tried: set[Action] = set()
    cleanup.callback(_conclude, build, tried)
    by_name = {goal.name: goal for goal in build.goals}
    for action in actions_for(output for goal in build.goals for output in build.needs(goal)):
        step = partial(_run_action, build, by_name[action.target], action, tried)
        yield task(task_name(action), step, [task_name(source) for source in action.upstream])
    for goal in build.goals:
        # A target waits for its sources to be checked, not written: only what is asked for goes to build/.
        checks = [task_name(output.action) for output in build.needs(goal) if output is not goal.files]
        yield task(f"_{goal.name}@", lambda: True, checks + [f"_{source.name}@" for source in goal.gates])
    for goal in goals:
        yield (publishing := _publishing(build, goal))
        # With dodo.py in a member project, its targets also go by their short names.
        if (short := goal.name.removeprefix(f"{workspace.targets.projects.current}/")) != goal.name:
            alias = {"basename": short, "actions": None, "task_dep": [goal.name]}
            yield alias | {"doc": f"the same as {goal.name}", "clean": publishing["clean"]}


def _publishing(build: Build, goal: TargetNode) -> dict[str, Any]:
    step = partial(_reporting, build, goal, lambda: _shared(build, build.finish(goal)))
    return task(goal.name, step, [f"_{goal.name}@", task_name(goal.files.action)]) | {
        "doc": f"{goal.rule}, to {build.outputs.label(goal.name)}",
        "uptodate": [_Current(build, goal)],
        "clean": [lambda: _clean(build, goal)],
    }


def _run_action(build: Build, goal: TargetNode, action: Action, tried: set[Action]) -> object:
    tried.add(action)
    build.note_used([action])
    try:
        preflight.check(goal, [action], build.rebuilder.lookup.snapshot)
    except UsageError as error:
        return TaskFailed(str(error))
    return _reporting(build, goal, partial(build.run_action, action))


def _conclude(build: Build, tried: set[Action]) -> None:
    """Show the warnings, and keep the chronicle.

    doit does not tell which targets it was asked for, so go by the actions that it came to.
    """
    names, resolved = {action.target for action in tried}, build.rebuilder.lookup.resolved
    results: dict[str, TargetResult] = {}
    for goal in toposort((goal for goal in build.goals if goal.name in names), lambda goal: goal.sources):
        result = build.target_result(goal)
        # One that was up to date, or only a source, never came to the step that finishes it.
        checks = [output.action for output in build.needs(goal) if output is not goal.files]
        passed = all(results[source.name].status not in ("failed", "skipped") for source in goal.gates)
        if result.status == "skipped" and passed and all(action in resolved for action in checks):
            result = build.target_result(goal, Finish(None))
        results[goal.name] = result
    if results:
        asked = {goal.name for goal in build.goals if goal.files.action in tried}
        last_build.keep(build, outcome := BuildResult(results, build.error), asked)
        for text in outcome.warnings:
            Listener().notice(text)


def _reporting(build: Build, goal: TargetNode, step: Callable[[], bool]) -> object:
    return step() or TaskFailed(build.target_result(goal).error or f'a source of "{goal.name}" failed')


def _shared(build: Build, done: bool) -> bool:
    """doit has no step at the end of a run, and no upload can go on once Python is exiting."""
    if done:
        build.share()
    return done


class _Current(UptodateCalculator):  # type: ignore[misc]
    """Whether a target is up to date. doit gives this class its tasks, the user's among them."""

    _theirs: ClassVar[list[Any] | None] = None

    def __init__(self, build: Build, goal: TargetNode) -> None:
        super().__init__()
        self._build, self._goal = build, goal

    def __call__(self) -> bool:
        build, goal = self._build, self._goal
        if _Current._theirs is None:
            _Current._theirs = [task for task in self.tasks_dict.values() if task.meta != OURS]
        # One of the user's tasks may have written an input since we last looked.
        if any(task.executed for task in _Current._theirs):
            build.rebuilder.look_again()
        try:
            return _shared(build, build.is_known(goal) and build.current(goal) is not None)
        except (ModelmakeError, OSError):
            return False


def _clean(build: Build, goal: TargetNode) -> None:
    build.outputs.remove(goal.name)
