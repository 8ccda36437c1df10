"""The stage that finds the task to export a model for, from its small files alone."""

from collections.abc import Mapping
from pathlib import Path

from modelmake.core.base.errors import StageError
from modelmake.core.store.bundle import Bundle
from modelmake.core.worker.job import Job, Outputs
from modelmake.stage_args.export import EMBEDDING_TASK, BestTaskArgs
from modelmake.stages.torch.adapter import ADAPTER_CONFIG
from modelmake.stages.torch.pretrained import saved_class_name
from modelmake.stages.torch.pretrained.files import CONFIG, is_timm_classifier
from modelmake.stages.torch.pretrained.folder import Folder
from modelmake.stages.torch.pretrained.sentences.pipeline import embeds_sentences

_GENERATING = ("ForCausalLM", "LMHeadModel", "ForConditionalGeneration")
# An adapter of another type brings a head of its own, which the default finds.
_KEEPS_HEAD = (None, "CAUSAL_LM", "SEQ_2_SEQ_LM")


def run(job: Job, args: BestTaskArgs) -> Outputs:
    """Gives the file "task", which is empty if the default is the best."""
    folders = [Folder(job.store, _stored(job, given), args.label) for given in args.folders]
    return {"task": Bundle({"task": job.store.put((_best(job, folders[0], folders[-1]) or "").encode())})}


def _stored(job: Job, files: Bundle | Mapping[str, Path]) -> Bundle:
    if isinstance(files, Bundle):
        return files
    return Bundle({name: job.store.put_file(path) for name, path in files.items()})


def _best(job: Job, given: Folder, base: Folder) -> str | None:
    """The task, or None for the default. `base` is `given`, unless that is an adapter."""
    adapter_type = given.parsed(ADAPTER_CONFIG).get("task_type")
    if embeds_sentences(given) or (embeds_sentences(base) and adapter_type in (None, "FEATURE_EXTRACTION")):
        return EMBEDDING_TASK
    if CONFIG not in base.names:
        raise StageError(f"{base.label} has no {CONFIG}.")
    config = base.parsed(CONFIG)
    if is_timm_classifier(config):
        return "image-classification"
    saved = saved_class_name(config)
    # transformers takes seconds to import, so it is asked only about a model that may generate.
    if adapter_type not in _KEEPS_HEAD or (
        "For" in saved and not saved.endswith(_GENERATING) and not config.get("is_encoder_decoder")
    ):
        return None
    from modelmake.stages.torch.pretrained.classes import Architecture

    architecture = Architecture(job, Bundle({CONFIG: base.stored(CONFIG)}), None, trust_remote_code=False)
    return architecture.cached_task(architecture.default_class(may_generate=True))
