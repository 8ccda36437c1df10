"""The stage that times a model, in turns with its baseline."""

from typing import Any

from modelmake.core.store.bundle import Bundle
from modelmake.core.worker.job import Job, Outputs
from modelmake.runtime import CannotRunHere
from modelmake.stage_args.measure import LatencyArgs
from modelmake.stages.measure.feeds import call_of, common_feeds
from modelmake.stages.measure.loading import figure, load
from modelmake.stages.measure.timing import time_in_turns
from modelmake.stages.verify.artifact import why_not_run


def run(job: Job, args: LatencyArgs) -> Outputs:
    return figure(job, lambda: Bundle(data=_timed(job, args)))


def _timed(job: Job, args: LatencyArgs) -> dict[str, Any]:
    models, data = [load(job, args.model, args.threads)], {}
    try:
        if args.baseline:
            # Speedups are against the first.
            models.insert(0, load(job, args.baseline, args.threads))
    except CannotRunHere as error:
        data["baseline_not_run"] = why_not_run(job, error)
    feeds = common_feeds(models, args.shapes)
    print("inputs:", ", ".join(f"{name} {list(array.shape)}" for name, array in feeds[-1].items()))
    calls = [call_of(loaded.model, each) for loaded, each in zip(models, feeds, strict=True)]
    *baseline, own = time_in_turns(calls, job.progress)
    figures: dict[str, Any] = {"value": own.milliseconds.value, "spread": own.milliseconds.spread}
    if baseline:
        figures["baseline"] = baseline[0].milliseconds.value
        figures["speedup"], figures["speedup_spread"] = own.speedup
    return figures | data
