"""Build in this process, to learn what each action costs."""

import resource
from pathlib import Path
from typing import NamedTuple

from benchmarks.harness import RUSAGE_UNIT, BenchError
from modelmake.core.settings.options import BuildOptions
from modelmake.workspace.run_build import run_build
from modelmake.workspace.workspace import Workspace


class Cost(NamedTuple):
    kind: str
    seconds: float
    peak: int


def action_costs(folder: Path, target: str) -> list[Cost]:
    """Of the actions that an unverified build runs."""
    workspace = Workspace(folder)
    with workspace.build(workspace.targets.select([target]), BuildOptions(verify="off")) as build:
        if errors := [result.error for result in run_build(build).targets.values() if result.error]:
            raise BenchError("\n".join(errors))
        resolved = build.lookup.resolved
        return [
            Cost(action.kind, result.seconds, resolved[action].peak_memory)
            for action, result in build.rebuilder.results.items()
            if result.status == "ran"
        ]


def own_peak() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * RUSAGE_UNIT
