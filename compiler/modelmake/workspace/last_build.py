"""The statuses and timings of a checkout's last build, kept for `compile report`.

A no-op must stay cheap, so a fresh target is only named. The rest is in the index.
"""

import json
import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from modelmake.core.base.hashing import encode
from modelmake.core.build.build import Build
from modelmake.core.graph.results import BuildResult, TargetStatus
from modelmake.core.settings.context import Context
from modelmake.core.settings.options import Level
from modelmake.core.store.blobs import Store

_FILE = "last-build-1.json"


class Ending(NamedTuple):
    """How a target ended."""

    status: TargetStatus
    reason: str | None = None
    error: str | None = None


class Step(NamedTuple):
    """An action that ran or failed. `start` and `end` are seconds from the start of the build."""

    failed: bool
    reason: str | None
    start: float
    end: float
    work: float
    """The seconds of the stage itself. Before those, its worker was starting or fetching inputs."""


class LastBuild(NamedTuple):
    """One build. `started` is a Unix time, and `steps` are keyed by the actions' names."""

    started: float
    seconds: float
    verify: Level
    error: str | None
    asked: Sequence[str]
    sources: Sequence[str]
    """The targets that were needed, but not asked for."""
    endings: Mapping[str, Ending]
    """The endings of the targets that were not fresh."""
    steps: Mapping[str, Step]
    unreached: Sequence[str]
    """The actions of failed and skipped targets that were neither found in a cache nor run."""
    imports: Sequence[tuple[Sequence[str], float, float]] = ()
    """Each list of modules that an action waited for, with when its import began and ended."""


def save(build: Build, result: BuildResult, asked: Collection[str]) -> None:
    """Save this build's timings for `compile report`. Write errors are ignored."""
    rebuilder, seconds = build.rebuilder, time.monotonic() - build.began
    steps = {}
    for action, (start, end) in list(rebuilder.spans.items()):
        if done := rebuilder.results.get(action):
            times = (round(value, 4) for value in (start - build.began, end - build.began, done.seconds))
            steps[action.name] = Step(done.status == "failed", done.reason, *times)
    endings = {
        t.name: Ending(t.status, t.reason, t.error) for t in result.targets.values() if t.status != "fresh"
    }
    unfinished = {name for name, ending in endings.items() if ending.status in ("failed", "skipped")}
    actions = [action for target in build.pending if target.name in unfinished for action in target.actions]
    last = LastBuild(
        time.time() - seconds,
        seconds,
        build.options.verify,
        result.error,
        [name for name in result.targets if name in asked],
        [name for name in result.targets if name not in asked],
        endings,
        steps,
        [action.name for action in actions if action not in rebuilder.lookup.resolved],
        [
            (modules, max(round(start - build.began, 4), 0.0), round(end - build.began, 4))
            for modules, (start, end) in build.imports.items()
        ],
    )
    folder = build.context.state_folder
    with suppress(OSError):
        Store(folder, temporary=folder).write(folder / _FILE, encode(last))


def load(context: Context) -> LastBuild | None:
    """The checkout's last build. None if there has been none, or if its file is damaged."""
    with suppress(OSError, ValueError, TypeError, AttributeError):
        last = LastBuild(*json.loads((context.state_folder / _FILE).read_bytes()))
        return last._replace(
            endings={name: Ending(*ending) for name, ending in last.endings.items()},
            steps={name: Step(*step) for name, step in last.steps.items()},
        )
    return None
