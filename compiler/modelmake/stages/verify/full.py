"""The `full` level: compare an artifact with its source."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pkgutil import resolve_name
from typing import Any, Protocol

import numpy.ma  # noqa: F401  (numpy would import it in each check, and this way a fork server does)

from modelmake.core.base.errors import StageError
from modelmake.core.worker.job import Job, Outputs
from modelmake.runtime import ModelError
from modelmake.stage_args.verify import MIN_COSINE, FullCheckArgs, QualityLimits, StoredReference
from modelmake.stages.verify.artifact import Report, load_candidate
from modelmake.stages.verify.cases import Case
from modelmake.stages.verify.check import check
from modelmake.stages.verify.compare import Tolerance
from modelmake.stages.verify.exact import ExactJudge
from modelmake.stages.verify.feeds import Samples
from modelmake.stages.verify.generation.check import GenerationCheck
from modelmake.stages.verify.generation.model import Generator
from modelmake.stages.verify.judge import Judge, Mismatch, located
from modelmake.stages.verify.limits import Limits
from modelmake.stages.verify.quality import QualityJudge
from modelmake.stages.verify.trace_notes import with_trace_notes


class SecondCheck(Protocol):
    """Checks one part of a lossy artifact on some cases, and returns more fields for the report."""

    def __call__(self, source: Any, cases: Sequence[Case], part: str, *, limits: Limits) -> Report: ...


def run(
    job: Job, args: FullCheckArgs, *, loss_remedy: str = "", second_check: SecondCheck | None = None
) -> Outputs:
    """Compare the artifact with its source.

    Args:
        loss_remedy: The advice to give if it misses a limit.
        second_check: Runs on a lossy artifact that has met its limits.
    """
    artifact, reference = load_candidate(job, args.artifact), args.reference
    limits = None if args.limits is None else _with_defaults(args.limits)
    real = Samples.first(job.store, args.samples, args.calibration, inherited=args.inherited)
    load_source = resolve_name(reference.loader)
    has_max_kl = args.limits is not None and args.limits.max_kl is not None
    generator = Generator.of(job, args.artifact, artifact, real, has_max_kl=has_max_kl)
    if has_max_kl and not generator:
        raise StageError(
            "max_kl is for a language model, which takes input_ids and gives logits.\n"
            "Leave it out, and set min_cosine or min_agreement."
        )

    @contextmanager
    def opening() -> Iterator[None]:
        try:
            yield
        except ModelError as error:
            # A rewrite must not lose a kernel. If the source has the same fault, loading it says so.
            if error.__cause__ and isinstance(reference, StoredReference):
                load_source(job, reference)
                raise StageError(f"its source runs here, but the artifact does not.\n  {error}") from error
            raise

    def generate(generator: Generator) -> Report:
        with opening():
            check = GenerationCheck(job, args, generator)
        job.progress("comparing")
        report = check.compare(real, artifact, loss_remedy)
        if second_check and limits:
            # The rule's other limits do not apply, so a lowered min_cosine must not excuse a fault here.
            report |= check.on_each_part(partial(second_check, limits=Limits(in_16_bits=limits.in_16_bits)))
        return report

    def compare() -> Report:
        with opening():
            # Without fusion, a QDQ model would only be simulated in float32.
            subject = artifact.open(as_deployed=limits is not None)
        job.progress("loading the source")
        source = load_source(job, reference)
        tolerance = Tolerance(args.atol, args.rtol)
        judge: Judge = ExactJudge(tolerance, source, subject.prober)
        if limits is not None:
            limits.check_names(list(subject.traits))
            # Near ties are told by the source's scores. An engine's prober has those of its origin.
            ranker = source if hasattr(source, "ranked") else subject.prober
            judge = QualityJudge(
                limits, tolerance, has_samples=real is not None, ranker=ranker, remedy=loss_remedy
            )
        job.progress("comparing")
        try:
            report = check(subject, source, real, judge)
        except Mismatch as mismatch:
            case = mismatch.case
            actual = subject.run(case.feeds) if mismatch.actual is None else mismatch.actual
            artifact.keep({"inputs": case.feeds, "expected": case.expected, "actual": actual})
            lines = [str(mismatch), located(source, case.feeds, artifact.path), mismatch.remedy]
            raise StageError("\n".join(filter(None, lines))) from mismatch
        if second_check and limits and isinstance(judge, QualityJudge):
            del subject  # Its session may hold much memory.
            report |= second_check(source, judge.first_cases, "model", limits=limits)
        return report

    def concluded() -> Report:
        report = with_trace_notes(reference, partial(generate, generator) if generator else compare)
        if report["status"] == "inconclusive":
            job.warn(f"its check is inconclusive: {report['reason']}")
        if limits is not None:
            report |= {"size": args.artifact.model.size}
            if isinstance(reference, StoredReference):
                report["source_size"] = reference.model.size
        return report

    return artifact.report("full", concluded)


def _with_defaults(given: QualityLimits) -> Limits:
    return Limits(
        min_cosine=MIN_COSINE if given.min_cosine is None else given.min_cosine,
        min_agreement=given.min_agreement,
        min_channel_cosine=given.min_channel_cosine,
        judge=given.judge,
        in_16_bits=given.in_16_bits,
    )
