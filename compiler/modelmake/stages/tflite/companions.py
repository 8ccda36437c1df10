"""Puts a transformers model's config and preprocessor files beside its TFLite file."""

from modelmake.core.store.bundle import Bundle
from modelmake.core.worker.job import Job, Outputs
from modelmake.stage_args.tflite import CompanionsArgs


def run(job: Job, args: CompanionsArgs) -> Outputs:
    return {"model": Bundle({**args.model.files, **args.companions.files}, args.model.data)}
