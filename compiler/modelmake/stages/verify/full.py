"""The `full` level: compare an artifact with its source."""

import importlib
from collections.abc import Callable, Mapping
from typing import Any

from modelmake.core.base.errors import DamageError, StageError
from modelmake.core.store.bundle import Bundle
from modelmake.core.worker.job import Job, Outputs
from modelmake.runtime import ModelError
from modelmake.stages.verify.candidate import Candidate, Report
from modelmake.stages.verify.check import check
from modelmake.stages.verify.compare import Tolerance
from modelmake.stages.verify.exact import ExactJudge
from modelmake.stages.verify.feeds import Samples
from modelmake.stages.verify.judge import Judge, Mismatch
from modelmake.stages.verify.limits import Limits
from modelmake.stages.verify.onnx_subject import OnnxArtifact
from modelmake.stages.verify.quality import QualityJudge


def run(
    job: Job,
    *,
    graph: Bundle | None,
    model: Bundle,
    samples: Bundle | None,
    loader: str,
    reference: Mapping[str, Any],
    atol: float | None,
    rtol: float | None,
    inherited: bool = False,
    calibration: Bundle | None = None,
    limits: Mapping[str, Any] | None = None,
    loss_remedy: str = "",
    kind: Callable[..., Candidate] = OnnxArtifact,
) -> Outputs:
    """`limits` has fields of `Limits`. They take the place of the default tolerances."""
    artifact = kind(job, graph, model)
    real = Samples.first(job.store, samples, calibration, inherited=inherited)
    module, _, function = loader.partition(":")
    load_source = getattr(importlib.import_module(module), function)

    def compare() -> Report:
        try:
            # Without fusion, a QDQ model would only be simulated in float32.
            subject = artifact.open(as_deployed=limits is not None)
        except ModelError as error:
            # A rewrite must not lose a kernel. If the source has the same fault, loading it says so.
            if error.__cause__ and isinstance(reference.get("model"), Bundle):
                load_source(job, **reference)
                raise StageError(f"its source runs here, but the artifact does not.\n  {error}") from error
            raise
        job.progress("loading the source")
        source = load_source(job, **reference)
        tolerance = Tolerance(atol, rtol)
        judge: Judge = ExactJudge(tolerance, source, subject.prober)
        if limits is not None:
            Limits(**limits).check_names(list(subject.traits))
            # Near ties are told by the source's scores. An engine's prober has those of its origin.
            ranker = source if hasattr(source, "ranked") else subject.prober
            judge = QualityJudge(
                Limits(**limits), tolerance, has_samples=real is not None, ranker=ranker, remedy=loss_remedy
            )
        job.progress("comparing")
        try:
            report = check(subject, source, real, judge)
        except Mismatch as mismatch:
            case = mismatch.case
            actual = subject.run(case.feeds) if mismatch.actual is None else mismatch.actual
            artifact.keep({"inputs": case.feeds, "expected": case.expected, "actual": actual})
            lines = [str(mismatch), _located(source, mismatch, artifact), mismatch.remedy]
            raise StageError("\n".join(filter(None, lines))) from mismatch
        if report["status"] == "inconclusive":
            job.warn(f"its check is inconclusive: {report['reason']}")
        if limits is not None:
            report |= {"size": model.size}
            if isinstance(reference.get("model"), Bundle):
                report["source_size"] = reference["model"].size
        return report

    return artifact.report("full", compare)


def _located(source: Any, mismatch: Mismatch, artifact: Candidate) -> str | None:
    """Where the two first diverge, if the source can tell."""
    if not hasattr(source, "locate"):
        return None
    try:
        place: str | None = source.locate(mismatch.case.feeds, artifact.path)
    except DamageError:
        raise
    except Exception as error:  # The mismatch is the news, and must not be lost to a failed search.
        print(f"Could not find where the two diverge: {type(error).__name__}: {error}")
        return None
    return place and "  " + place.strip()
