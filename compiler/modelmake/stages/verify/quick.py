"""The `quick` level: check the graph and run it once, with no source to compare it with."""

from modelmake.core.worker.job import Job, Outputs
from modelmake.stage_args.verify import QuickCheckArgs
from modelmake.stages.verify.artifact import Report, load_candidate
from modelmake.stages.verify.cases import Cases
from modelmake.stages.verify.feeds import Samples


def run(job: Job, args: QuickCheckArgs) -> Outputs:
    artifact = load_candidate(job, args.artifact)

    def run_once() -> Report:
        subject = artifact.open()
        real = Samples.first(job.store, args.samples, args.calibration, inherited=args.inherited)
        Cases(subject.run, subject.interface, real, "the artifact").one()
        return {"status": "passed", "summary": "runs"}

    return artifact.report("quick", run_once)
