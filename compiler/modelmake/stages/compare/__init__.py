"""Sets models of any formats side by side, for `compile compare`."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Any

from modelmake.core.base.errors import StageError
from modelmake.core.worker.job import Job
from modelmake.runtime import CannotRunHere, ModelError
from modelmake.stage_args.onnx import FixedShapes
from modelmake.stages.compare.contents import contents_of
from modelmake.stages.compare.outputs import agreement
from modelmake.stages.compare.side import Side
from modelmake.stages.compare.tensors import differences
from modelmake.stages.measure.feeds import call_of, common_feeds
from modelmake.stages.measure.loading import Loaded
from modelmake.stages.measure.timing import time_in_turns
from modelmake.stages.samples import Sample

__all__ = ["Side", "compare"]


def compare(
    job: Job,
    sides: Sequence[Side],
    *,
    samples: Callable[[], Sequence[Sample]],
    shapes: FixedShapes,
    threads: int | None,
) -> list[dict[str, Any]]:
    """An entry for each model, with how it differs from the first. With `threads`, they are also timed."""
    contents = [contents_of(side) for side in sides]
    entries: list[dict[str, Any]] = []
    running: dict[int, Loaded] = {}
    for number, (side, held) in enumerate(zip(sides, contents, strict=True)):
        tensors = differences(contents[0].tensors, held.tensors)
        entry: dict[str, Any] = {
            "name": side.name,
            "format": side.format,
            "size": side.size,
            "metrics": side.metrics,
            "inputs": side.manifest.get("inputs"),
            "outputs": side.manifest.get("outputs"),
            "operators": side.manifest.get("operators") or held.operators,
            "warnings": [],
            "changed_tensors": None if tensors is None else list(tensors),
            "tensors": tensors,
            "max_error": None if number else 0.0,
            "agreement": None,
            "latency": None,
        }
        entries.append(entry)
        try:
            running[number] = loaded = side.load(threads or 0)
        except CannotRunHere as error:
            entry["warnings"].append(f"it cannot run here: {error}")
            continue
        entry["inputs"] = list(map(asdict, loaded.model.inputs))
        entry["outputs"] = list(map(asdict, loaded.model.outputs))
    for number, loaded in running.items():
        if number and 0 in running:
            job.progress(f"running {sides[number].name}")
            try:
                entries[number] |= agreement(running[0], loaded, samples(), shapes)
            except (StageError, ModelError) as error:
                entries[number]["warnings"].append(f"its outputs were not compared: {error}")
    if threads and running:
        _time(job, [entries[number] for number in running], list(running.values()), shapes, threads)
    return entries


def _time(
    job: Job, entries: Sequence[dict[str, Any]], models: Sequence[Loaded], shapes: FixedShapes, threads: int
) -> None:
    feeds = common_feeds(models, shapes)
    calls = [call_of(loaded.model, each) for loaded, each in zip(models, feeds, strict=True)]
    for entry, each, (time, speedup) in zip(entries, feeds, time_in_turns(calls, job.progress), strict=True):
        entry["latency"] = {
            "value": time.value,
            "spread": time.spread,
            "speedup": speedup.value,
            "speedup_spread": (1.0, 1.0) if entry is entries[0] else speedup.spread,
            "threads": threads,
            "shapes": {name: array.shape for name, array in each.items()},
        }
