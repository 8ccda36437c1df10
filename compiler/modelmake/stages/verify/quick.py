"""The `quick` level: check the graph and run it once, with no source to compare it with."""

from modelmake.core.worker.job import Job, Outputs
from modelmake.stage_args.verify import QuickCheckArgs
from modelmake.stages.verify.artifact import Report, load_candidate
from modelmake.stages.verify.cases import Cases
from modelmake.stages.verify.feeds import Samples
from modelmake.stages.verify.generation.model import Generator, parts_of
from modelmake.stages.verify.generation.stepwise import Stepwise


def run(job: Job, args: QuickCheckArgs) -> Outputs:
    artifact = load_candidate(job, args.artifact)
    real = Samples.first(job.store, args.samples, args.calibration, inherited=args.inherited)

    def run_once() -> Report:
        if generator := Generator.of(job, args.artifact, artifact, real, has_max_kl=False):
            subjects = generator.open(as_deployed=artifact.needs_prepacking)
            Stepwise(parts_of(subjects), last=1)(generator.texts(subjects).shortest().feeds())
        else:
            subject = artifact.open(as_deployed=artifact.needs_prepacking)
            Cases(subject.run, subject.interface, real, "the artifact").one()
        return {"status": "passed", "summary": "runs"}

    return artifact.report("quick", run_once)
