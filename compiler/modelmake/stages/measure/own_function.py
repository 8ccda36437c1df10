"""A metric that the user's own function computes."""

import math
import os
from pathlib import Path

import numpy as np

from modelmake.core.base.errors import StageError
from modelmake.core.worker.job import Job
from modelmake.runtime import Model
from modelmake.runtime.arrays import save_arrays
from modelmake.stage_args.measure import MetricArgs
from modelmake.stage_args.samples import FileSamples, FunctionSamples
from modelmake.stages import user_code
from modelmake.stages.samples.arrays import call_function


def measure(job: Job, args: MetricArgs, model: Model) -> float:
    function = user_code.load(args.metric)
    if not callable(function):
        raise StageError(
            f"{args.metric} is no function.\nIt is called as fn(model, data), and returns a number."
        )
    job.progress(f"calling {args.metric}")
    given = function(model, _one_path(job, args))
    value = np.asarray(given.item() if hasattr(given, "item") and math.prod(np.shape(given)) == 1 else given)
    if value.shape or value.dtype.kind not in "iuf" or not np.isfinite(value):
        shown = repr(given) if len(repr(given)) < 60 else f"a {type(given).__name__}"
        raise StageError(f"{args.metric} returned {shown}.\nIt must return one finite number.")
    return float(value)


def _one_path(job: Job, args: MetricArgs) -> Path:
    """The data's own path. Several files, or what a function yields, are put into one folder."""
    first = args.sources[0]
    if len(args.sources) == 1 and isinstance(first, FileSamples) and first.label:
        return first.paths[0]
    (folder := job.scratch / "data").mkdir(exist_ok=True)
    paths = [path for source in args.sources if isinstance(source, FileSamples) for path in source.paths]
    # As much of each path is kept as tells it from the others, since a folder's name may be a label.
    shared = len(os.path.commonpath([path.parent for path in paths])) if paths else 0
    for path in paths:
        (copy := folder / str(path)[shared:].lstrip("/")).parent.mkdir(parents=True, exist_ok=True)
        if not copy.exists():
            copy.symlink_to(path)
    functions = [source for source in args.sources if isinstance(source, FunctionSamples)]
    for number, (_, arrays) in enumerate(
        sample for source in functions for sample in call_function(source.code)
    ):
        save_arrays(folder / f"{number:06d}.npz", arrays)
    return folder
