"""The libraries of custom operators that a model needs, in every session of a stage.

A check opens sessions in many places: for the artifact, its source, their branches and probes. A stage with
libraries has a process of its own, so the libraries are set once for all of them.
"""

from collections.abc import Sequence
from pathlib import Path
from pkgutil import resolve_name

from modelmake.core.worker.job import Job, Outputs
from modelmake.stage_args.wrappers import WithLibrariesArgs

_of_stage: list[Path] = []


def run(job: Job, args: WithLibrariesArgs) -> Outputs:
    _of_stage[:] = args.libraries
    outputs: Outputs = resolve_name(args.inner.stage)(job, args.inner)
    return outputs


def libraries_in_use(more: Sequence[Path] = ()) -> list[Path]:
    """The stage's libraries and `more`."""
    return [*_of_stage, *more]
