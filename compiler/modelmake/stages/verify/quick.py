"""The `quick` level: check the graph and run it once, with no source to compare it with."""

from collections.abc import Callable

from modelmake.core.store.bundle import Bundle
from modelmake.core.worker.job import Job, Outputs
from modelmake.stages.verify.candidate import Candidate, Report
from modelmake.stages.verify.cases import Cases
from modelmake.stages.verify.feeds import Samples
from modelmake.stages.verify.onnx_subject import OnnxArtifact


def run(
    job: Job,
    *,
    graph: Bundle | None,
    model: Bundle,
    samples: Bundle | None,
    inherited: bool = False,
    calibration: Bundle | None = None,
    kind: Callable[..., Candidate] = OnnxArtifact,
) -> Outputs:
    artifact = kind(job, graph, model)

    def run_once() -> Report:
        subject = artifact.open()
        real = Samples.first(job.store, samples, calibration, inherited=inherited)
        Cases(subject.run, subject.interface, real, "the artifact").one()
        return {"status": "passed", "summary": "runs"}

    return artifact.report("quick", run_once)
