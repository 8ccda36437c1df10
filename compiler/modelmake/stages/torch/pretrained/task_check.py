"""The stage that refuses a task with a cache from the model's config, before its weights are read."""

from modelmake.core.store.bundle import Bundle
from modelmake.core.worker.job import Job, Outputs
from modelmake.stage_args.export import TaskCheckArgs
from modelmake.stages.torch.pretrained.cache_kinds import require_standard_cache
from modelmake.stages.torch.pretrained.classes import Architecture


def run(job: Job, args: TaskCheckArgs) -> Outputs:
    architecture = Architecture(job, args.architecture, args.config, args.trust_remote_code)
    require_standard_cache(architecture.config, architecture.class_for(args.task))
    return {"passed": Bundle(), "commit": args.commit or Bundle()}
