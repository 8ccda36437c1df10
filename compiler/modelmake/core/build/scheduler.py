"""A build as doit tasks: each action is a hidden task, and each target a visible one that publishes."""

import threading
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from modelmake.core.base.errors import ModelmakeError
from modelmake.core.build import last_build
from modelmake.core.build.build import Build
from modelmake.core.cache.lookup import actions_for
from modelmake.core.graph.action import Action
from modelmake.core.graph.results import BuildResult
from modelmake.core.graph.target import TargetNode

# A task holds its thread while it waits for a lock or for its turn, so doit gets more than there are jobs.
_SPARE_THREADS = 8
_SECONDS_TO_STOP = 1.0

OURS = {"maker": "modelmake"}


def task(name: str, step: Callable[[], object], after: Sequence[str]) -> dict[str, Any]:
    """No `file_dep`: doit hashes those after the action has run, and so misses an edit made meanwhile."""
    return {
        "basename": name,
        "actions": [lambda: step()],
        "task_dep": list(after),
        "io": {"capture": False},
        "meta": OURS,
    }


def task_name(action: Action) -> str:
    return f"_{action.target}.{action.label}@"


def run(build: Build) -> BuildResult:
    """Finish every goal, and leave a chronicle of how that went."""
    asked = {goal.name for goal in build.asked}
    try:
        _finish_all(build)
    except (KeyboardInterrupt, ModelmakeError) as error:
        last_build.keep(build, build.result(str(error) or "interrupted"), asked)
        raise
    last_build.keep(build, result := build.result(), asked)
    return result


def _finish_all(build: Build) -> None:
    """Only what has to run is scheduled, so a no-op or a restore does not import doit."""
    build.skip_fresh()
    build.preflight()
    build.rebuilder.lookup.find_ahead(output for goal in build.open for output in build.needs(goal))
    known = {goal: build.is_known(goal) for goal in build.open}
    pending: dict[TargetNode, None] = {}
    failed: set[TargetNode] = set()
    for goal in build.open:
        if failed.intersection(goal.gates):
            failed.add(goal)
        elif not known[goal] or not pending.keys().isdisjoint(goal.sources):
            pending[goal] = None
        elif not build.finish(goal):
            failed.add(goal)
    if pending and not build.signals.stopped.is_set():
        _schedule(build, list(pending))
    if build.share():
        build.summarize()


def _schedule(build: Build, goals: Sequence[TargetNode]) -> None:
    lookup = build.rebuilder.lookup
    actions = actions_for((output for goal in goals for output in build.needs(goal)), lookup.resolved)
    checks = {check.action for goal in goals for check in goal.checks.values()}
    executor = build.executor()
    actions = executor.priorities.order(actions, lookup)
    if not build.options.cluster:
        executor.priorities.warm_likely(actions, checks, lookup)

    def step(action: Action) -> bool:
        try:
            return build.run_action(action)
        finally:
            executor.priorities.passed(action, build.rebuilder.lookup)

    from doit.cmd_base import ModuleTaskLoader
    from doit.doit_cmd import DoitMain

    waiting = {*actions, *goals}
    tasks = [
        task(task_name(a), partial(step, a), [task_name(u) for u in a.upstream if u in waiting])
        for a in actions
    ]
    for goal in goals:
        after = [task_name(output.action) for output in build.needs(goal) if output.action in waiting]
        after += [source.name for source in goal.gates if source in waiting]
        tasks.append(task(goal.name, partial(build.finish, goal), after))
    config = {
        "backend": "sqlite3",
        "dep_file": ":memory:",
        "reporter": "zero",
        "verbosity": 0,
        "continue": True,
        "par_type": "thread",
        "num_process": executor.jobs + _SPARE_THREADS,
    }

    def task_all() -> Iterator[dict[str, Any]]:
        yield from tasks

    doit = DoitMain(ModuleTaskLoader({"task_all": task_all, "DOIT_CONFIG": config}), config_filenames=())
    # Waiting on the thread itself would not do: an interrupted `join` takes the thread for finished.
    done = threading.Event()

    def run_doit() -> None:
        try:
            doit.run(["run"])
        finally:
            done.set()

    try:
        threading.Thread(target=run_doit, daemon=True).start()
        done.wait()
    finally:
        build.signals.stopped.set()
        build.signals.cancelled.set()
        done.wait(_SECONDS_TO_STOP)
