"""The stage that saves the examples which a rejected model gets wrong, and its baseline does not."""

import heapq
import json
from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np

from modelmake.core.store.bundle import Bundle
from modelmake.core.worker.job import Job, Outputs, thread_share
from modelmake.runtime.arrays import save_arrays
from modelmake.stage_args.measure import NewlyWrongArgs
from modelmake.stages.measure.examples import Examples
from modelmake.stages.measure.loading import load
from modelmake.stages.measure.metric import WRONG

NEWLY_WRONG = "newly-wrong.jsonl"
_MOST_SAVED = 100


def run(job: Job, args: NewlyWrongArgs) -> Outputs:
    """List them all, and save the inputs of the worst. If none is new, those of the first wrong ones."""
    with (listing := job.scratch / NEWLY_WRONG).open("w", encoding="utf-8") as file:

        def listed() -> Iterator[tuple[float, int]]:
            for rise, entry in _worse(job, args):
                print(json.dumps(entry, ensure_ascii=False), file=file)
                yield -rise, entry["index"]

        chosen = {index for _, index in heapq.nsmallest(_MOST_SAVED, listed())}
    chosen = chosen or {entry["index"] for entry in islice(_entries(job, args.figure), _MOST_SAVED)}
    files = {**args.figure.files, NEWLY_WRONG: job.store.put_file(listing)}
    examples = Examples(job, args.measuring, load(job, args.measuring.model, thread_share()))
    for index, example in enumerate(islice(examples, max(chosen, default=-1) + 1)):
        if index in chosen:
            label = (
                {} if example.label is None else {args.measuring.label_key: np.asarray(example.label)[None]}
            )
            save_arrays(path := job.scratch / "example.npz", {**example.arrays, **label})
            files[f"{index}.npz"] = job.store.put_file(path)
    return {"samples": Bundle(files)}


def _worse(job: Job, args: NewlyWrongArgs) -> Iterator[tuple[float, dict[str, Any]]]:
    """Each example that has more errors than with the baseline, and how many more."""
    theirs, other = _entries(job, args.baseline), {"index": -1}
    for entry in _entries(job, args.figure):
        while other["index"] < entry["index"]:
            other = next(theirs, {"index": entry["index"], "errors": 0})
        before = other["errors"] if other["index"] == entry["index"] else 0
        if entry["errors"] > before:
            yield entry["errors"] - before, entry | {"baseline_errors": before}


def _entries(job: Job, figure: Bundle | None) -> Iterator[dict[str, Any]]:
    if figure and WRONG in figure.files and figure.files[WRONG].size:
        with job.store.checked_path(figure.files[WRONG]).open(encoding="utf-8") as lines:
            yield from map(json.loads, lines)
