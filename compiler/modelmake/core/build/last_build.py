"""What the last build in a checkout did, and when, kept for `compile report`.

A no-op must stay cheap, so a target with nothing to tell is only named. The rest is in the index's history.
"""

import json
import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from modelmake.core.base.hashing import encode
from modelmake.core.build.build import Build
from modelmake.core.cache.last_results import name_of
from modelmake.core.graph.results import BuildResult, TargetStatus
from modelmake.core.settings.context import Context
from modelmake.core.settings.options import Level
from modelmake.core.store.blobs import Store

_FILE = "last-build-1.json"


class Ending(NamedTuple):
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
    started: float
    seconds: float
    verify: Level
    error: str | None
    asked: Sequence[str]
    sources: Sequence[str]
    """The targets that were needed, but not asked for."""
    endings: Mapping[str, Ending]
    """Of the targets that were not fresh."""
    steps: Mapping[str, Step]
    unreached: Sequence[str]
    """The actions of failed and skipped targets that were neither found in a cache nor run."""


def keep(build: Build, result: BuildResult, asked: Collection[str]) -> None:
    """A build folder that cannot be written goes without."""
    rebuilder, seconds = build.rebuilder, time.monotonic() - build.began
    steps = {}
    for action, (start, end) in list(rebuilder.spans.items()):
        if done := rebuilder.results.get(action):
            times = (round(value, 4) for value in (start - build.began, end - build.began, done.seconds))
            steps[name_of(action)] = Step(done.status == "failed", done.reason, *times)
    endings = {
        t.name: Ending(t.status, t.reason, t.error) for t in result.targets.values() if t.status != "fresh"
    }
    unfinished = {name for name, ending in endings.items() if ending.status in ("failed", "skipped")}
    actions = [action for goal in build.open if goal.name in unfinished for action in goal.actions]
    chronicle = LastBuild(
        time.time() - seconds,
        seconds,
        build.options.verify,
        result.error,
        [name for name in result.targets if name in asked],
        [name for name in result.targets if name not in asked],
        endings,
        steps,
        [name_of(action) for action in actions if action not in rebuilder.lookup.resolved],
    )
    folder = build.context.state_folder
    with suppress(OSError):
        Store(folder, temporary=folder).write(folder / _FILE, encode(chronicle))


def last_build(context: Context) -> LastBuild | None:
    """None if there has been none, or if its file is damaged."""
    with suppress(OSError, ValueError, TypeError, AttributeError):
        chronicle = LastBuild(*json.loads((context.state_folder / _FILE).read_bytes()))
        return chronicle._replace(
            endings={name: Ending(*ending) for name, ending in chronicle.endings.items()},
            steps={name: Step(*step) for name, step in chronicle.steps.items()},
        )
    return None
