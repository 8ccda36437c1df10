"""The scheduler: a build as a graph of doit tasks, and the running of that graph for `compile build`."""

import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from modelmake.core.build.build import Build
from modelmake.core.graph.action import Action, actions_for
from modelmake.core.graph.target import TargetNode

# A task holds its thread while it waits for a lock or for its turn, so doit gets more than there are jobs.
_SPARE_THREADS = 32
_SECONDS_TO_STOP = 1.0

TASK_META = {"maker": "modelmake"}
"""The `meta` of our doit tasks, which tells them from the user's own."""


def task_graph(
    build: Build,
    actions: Sequence[Action],
    targets: Sequence[TargetNode],
    run_action: Callable[[Action], object],
    finish: Callable[[TargetNode], object],
    *,
    finish_sources: bool,
    verify: Callable[[TargetNode], object] = lambda target: True,
) -> Iterator[dict[str, Any]]:
    """The doit tasks: a visible one for each target, and hidden ones for its actions and its checks.

    With `finish_sources`, a target waits for its sources to be finished, and otherwise only for their checks.
    `verify` then judges their gates.
    """
    names: dict[object, str] = {action: f"_{action.target}@{action.label}" for action in actions}
    names |= {target: target.name if finish_sources else f"_{target.name}@" for target in targets}

    def task(name: str, step: Callable[[], object], after: Sequence[Action | TargetNode]) -> dict[str, Any]:
        # No `file_dep`: doit hashes those after a task has run, and so misses an edit made meanwhile.
        return {
            "basename": name,
            "actions": [lambda: step()],
            "task_dep": [names[each] for each in after if each in names],
            "io": {"capture": False},
            "meta": TASK_META,
        }

    for action in actions:
        yield task(names[action], partial(run_action, action), action.upstream)
    for target in targets:
        checks = [check.action for check in build.statuses.judged(target)]
        yield task(f"_{target.name}@", partial(verify, target), [*checks, *target.checked_sources])
        files = [target.files.action] if target in build.statuses.asked else []
        visible = task(target.name, partial(finish, target), files)
        visible["task_dep"].insert(0, f"_{target.name}@")
        yield visible


def run(build: Build) -> None:
    """Finish the pending targets: the cached ones at once, so that a no-op or a restore needs no doit."""
    build.lookup.prefetch(build.needs(build.pending))
    is_cached = {target: build.lookup.find(build.needs([target])) for target in build.pending}
    scheduled: dict[TargetNode, None] = {}
    failed: set[TargetNode] = set()
    for target in build.pending:
        if failed.intersection(target.checked_sources):
            failed.add(target)
        elif not is_cached[target] or not scheduled.keys().isdisjoint(target.sources):
            scheduled[target] = None
        elif not build.finish(target):
            failed.add(target)
    if scheduled and not build.signals.stopped.is_set():
        _schedule(build, list(scheduled))
    if build.upload():
        build.save_noop_entries()


def _schedule(build: Build, targets: Sequence[TargetNode]) -> None:
    lookup, executor = build.lookup, build.executor()
    actions = executor.priorities.order(actions_for(build.needs(targets), lookup.resolved), lookup)
    if not build.options.cluster:
        checks = {check.action for target in targets for check in target.checks.values()}
        executor.priorities.warm_likely(actions, checks, lookup)

    # Only now, so that the fork servers import meanwhile.
    from doit.control import TaskControl
    from doit.dependency import Dependency, SqliteDB
    from doit.loader import generate_tasks
    from doit.reporter import ZeroReporter
    from doit.runner import MThreadRunner

    def run_action(action: Action) -> bool:
        try:
            return build.run_action(action)
        finally:
            executor.priorities.done(action, build.lookup)

    graph = task_graph(build, actions, targets, run_action, build.finish, finish_sources=True)
    control = TaskControl(generate_tasks("all", graph))
    control.process(None)
    # Waiting on the thread itself would not do: an interrupted `join` takes the thread for finished.
    done = threading.Event()

    def run_doit() -> None:
        try:
            # doit's command would first search every installed package for plugins.
            states, reporter = Dependency(SqliteDB, ":memory:"), ZeroReporter(sys.stdout, {})
            runner = MThreadRunner(
                states, reporter, continue_=True, num_process=executor.jobs + _SPARE_THREADS
            )
            runner.run_all(control.task_dispatcher())
        finally:
            done.set()

    try:
        threading.Thread(target=run_doit, daemon=True).start()
        done.wait()
    finally:
        build.signals.stopped.set()
        build.signals.cancelled.set()
        done.wait(_SECONDS_TO_STOP)
