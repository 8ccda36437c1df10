"""Puts a transformers model's config and preprocessor files beside its TFLite file."""

from modelmake.core.store.bundle import Bundle
from modelmake.core.worker.job import Job, Outputs


def run(job: Job, *, model: Bundle, companions: Bundle) -> Outputs:
    return {"model": Bundle({**model.files, **companions.files}, model.data)}
