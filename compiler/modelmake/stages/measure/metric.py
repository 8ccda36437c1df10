"""The stage that measures a metric."""

import json
import math
import time
from collections.abc import Iterator

from modelmake.core.base.errors import StageError
from modelmake.core.store.bundle import Bundle
from modelmake.core.worker.job import Job, Outputs, thread_share
from modelmake.stage_args.measure import METRICS, MetricArgs
from modelmake.stages.measure import accuracy, language, own_function
from modelmake.stages.measure.examples import Examples
from modelmake.stages.measure.loading import Loaded, figure, load
from modelmake.stages.measure.score import Score

WRONG = "wrong.jsonl"
"""The file of a figure that has a line for each example with errors, in the order of the data."""

_SECONDS_BETWEEN_REPORTS = 0.5


def run(job: Job, args: MetricArgs) -> Outputs:
    def measure() -> Bundle:
        loaded = load(job, args.model, thread_share())
        if args.metric in METRICS:
            return _built_in(job, args, loaded)
        return Bundle(data={"value": own_function.measure(job, args, loaded.model)})

    return figure(job, measure)


def _built_in(job: Job, args: MetricArgs, loaded: Loaded) -> Bundle:
    errors, count, told = 0.0, 0, time.monotonic()
    with (path := job.scratch / WRONG).open("w", encoding="utf-8") as wrong:
        for index, score in enumerate(_scores(job, args, loaded)):
            errors, count = errors + score.errors, count + score.out_of
            if score.errors:
                entry = {"index": index, **{k: v for k, v in score._asdict().items() if v is not None}}
                print(json.dumps(entry, ensure_ascii=False), file=wrong)
            if index and count and time.monotonic() - told > _SECONDS_BETWEEN_REPORTS:
                told = time.monotonic()
                job.progress(
                    f"{args.metric} is {_value(args.metric, errors, count):.4g} after {index + 1:,} examples"
                )
    if not count:
        raise StageError(
            f"the data has nothing to measure {args.metric} on.\nGive it more examples, or longer ones."
        )
    return Bundle({WRONG: job.store.put_file(path)}, {"value": _value(args.metric, errors, count)})


def _scores(job: Job, args: MetricArgs, loaded: Loaded) -> Iterator[Score]:
    score = {"perplexity": language.losses, "wer": language.word_errors}.get(args.metric, accuracy.scores)
    return score(loaded, Examples(job, args, loaded), args)


def _value(metric: str, errors: float, count: int) -> float:
    if metric == "perplexity":
        return math.exp(min(errors / count, 700))  # Beyond that, it is no float.
    return errors / count if metric == "wer" else (count - errors) / count
