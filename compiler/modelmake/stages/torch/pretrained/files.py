"""The `architecture` stage: sorts a model's folder into what shapes the graph and what only goes with it.

Two fine-tunes of one architecture give the same `architecture`, so the second is only linked.
"""

import json
import re
from collections.abc import Mapping
from typing import Any

from modelmake.core.base.errors import StageError
from modelmake.core.store.bundle import Bundle, StoredFile
from modelmake.core.worker.job import Job, Outputs
from modelmake.stage_args.export import AUTO_CLASSES, EMBEDDING_TASK, ArchitectureArgs
from modelmake.stages.torch.adapter import ADAPTER_CONFIG
from modelmake.stages.torch.pretrained import auto_map, saved_class_name
from modelmake.stages.torch.pretrained.folder import Folder, json_object
from modelmake.stages.torch.pretrained.sentences.layout import MODULES
from modelmake.stages.torch.pretrained.sentences.pipeline import (
    Pipeline,
    embeds_sentences,
    encoder_folder,
    read_pipeline,
)
from modelmake.stages.torch.pretrained.sentences.tokenizer import as_encode_uses

CONFIG = "config.json"
_PROCESSOR = "preprocessor_config.json"

_COMPANIONS = re.compile(
    r"((generation|preprocessor|processor|tokenizer)_)?config\.json|tokenizer.*|vocab.*|merges\.txt|bpe\.codes"
    r"|special_tokens_map\.json|added_tokens\.json|normalizer\.json|chat_template\..*|.*\.(model|spm|tiktoken)"
)
_PROVENANCE = re.compile(
    r"_name_or_path|_commit_hash|transformers(\.js)?_(version|config)|(torch_)?dtype|label2id|id2label"
    r"|finetuning_task|problem_type|task_specific_params|gradient_checkpointing|use_cache"
)


def run(job: Job, args: ArchitectureArgs) -> Outputs:
    """`companions` are the files that prepare a model's inputs, and `published` all that go beside it."""
    label, is_embedding = args.label, args.task == EMBEDDING_TASK
    own = Folder(job.store, args.folder, label)
    others = [
        Folder(job.store, place, keyword)
        for keyword, place in (("adapter", args.adapter_folder), ("weights", args.weights_folder))
        if place is not None
    ]
    folder = encoder_folder(own) if is_embedding else own
    _require_config(folder, is_embedding)
    files = _companions(folder)
    if args.adapter_folder:
        files |= {name: file for name, file in _companions(others[0]).items() if name != CONFIG}
    config = folder.parsed(CONFIG)
    # The modules were trained with the weights, so they come from the same place.
    trained = next((each for each in others if MODULES in each.names), own)
    pipeline = read_pipeline(trained, config) if is_embedding else Pipeline([])
    if args.task is None:
        _warn_of_dropped_head(job, trained, config)
    needs = _adapter_needs(config, args.adapter.data) if args.adapter else {}
    if args.task:
        needs.pop("task", None)
    fitted = (_for_adapter(config, args.adapter.data) if args.adapter else config) | pipeline.config
    if fitted != config:
        config, files[CONFIG] = fitted, job.store.put(json.dumps(fitted, indent=2).encode())
    if is_embedding:
        needs["modules"] = pipeline.modules
        files |= as_encode_uses(job, files, pipeline, config, label) | pipeline.settings
    for warning in pipeline.warnings:
        job.warn(warning)
    code = {
        name: folder.stored(name) for name in folder.names if name.endswith(".py") and args.trust_remote_code
    }
    repositories = auto_map.repositories(config) if args.trust_remote_code else []
    if not (code or repositories):
        config = _essential(config)
    image_size = None
    if _PROCESSOR in files:
        image_size = _image_size(json_object(job.store.read(files[_PROCESSOR]), f"{label}/{_PROCESSOR}"))
    if args.task == "image-classification" and is_timm_classifier(config):
        image_size = config["pretrained_cfg"].get("input_size", [])[1:] or image_size
    stored = job.store.put(json.dumps(config, sort_keys=True).encode())
    weights = dict(pipeline.weights.values())
    return {
        "architecture": Bundle({CONFIG: stored, **code}, {"image_size": image_size, **needs}),
        "repositories": Bundle(data={"names": repositories}),
        "companions": Bundle(files),
        "published": Bundle(files | weights),
        "modules": Bundle(weights, {str(index): name for index, (name, _) in pipeline.weights.items()}),
    }


def is_timm_classifier(config: Mapping[str, Any]) -> bool:
    """Whether a config is of a timm model with a classifier, which transformers leaves out by default."""
    return "pretrained_cfg" in config and bool(config.get("num_classes")) and not config.get("architectures")


def _require_config(folder: Folder, is_embedding: bool) -> None:
    label = folder.label
    if CONFIG not in folder.names and ADAPTER_CONFIG in folder.names:
        base = folder.parsed(ADAPTER_CONFIG).get("base_model_name_or_path")
        raise StageError(f'{label} is an adapter of "{base}".\nGive that as model=, and this as adapter=.')
    if (
        MODULES in folder.names
        and not is_embedding
        and not folder.parsed(CONFIG).keys() & {"model_type", "auto_map"}
    ):
        raise StageError(
            f"{label} is a sentence-transformers model whose encoder is not beside its {MODULES}.\n"
            f'Give task="{EMBEDDING_TASK}", or the folder of its encoder.'
        )
    if CONFIG not in folder.names:
        raise StageError(
            f"{label} has no {CONFIG}, so it is not a transformers model.\n"
            'Write the folder with save_pretrained, or name the class: model="file.py:Name".'
        )


def _companions(folder: Folder) -> dict[str, StoredFile]:
    return {name: folder.stored(name) for name in folder.names if _COMPANIONS.fullmatch(name)}


def _warn_of_dropped_head(job: Job, folder: Folder, config: Mapping[str, Any]) -> None:
    """Warn of a head that only the files show. A warning from here costs no trace."""
    if embeds_sentences(folder):
        job.warn(
            "the model's pooling is left out, so no output is its sentence embedding: "
            f'give task="{EMBEDDING_TASK}", or task="feature-extraction" to keep this graph'
        )
    elif is_timm_classifier(config):
        job.warn(
            "the model's classifier is left out: "
            'give task="image-classification", or task="feature-extraction" to keep this graph'
        )


def _for_adapter(config: dict[str, Any], adapter: Mapping[str, Any]) -> dict[str, Any]:
    """A config with the class and the number of labels that an adapter was trained with."""
    if adapter["class"]:
        config = config | {"architectures": [adapter["class"]]}
    count, before = adapter["labels"], len(config.get("id2label") or ()) or config.get("num_labels", 2)
    if count and count != before:
        config = {key: value for key, value in config.items() if key not in ("label2id", "num_labels")}
        config["id2label"] = {str(number): f"LABEL_{number}" for number in range(count)}
    return config


def _adapter_needs(config: Mapping[str, Any], adapter: Mapping[str, Any]) -> dict[str, Any]:
    """What loading must do for an adapter. It is mostly nothing, and the base model's trace then serves."""
    needs = {key: adapter[key] for key in ("task", "supplied", "untied") if adapter[key]}
    saved = saved_class_name(config).replace("LMHeadModel", "ForCausalLM")
    if task := needs.get("task"):
        head = AUTO_CLASSES[task].removeprefix("AutoModel")
        has_that_head = saved.endswith(head) if head else "For" not in saved
        if has_that_head:
            del needs["task"]
    return needs


def _essential(config: dict[str, Any]) -> dict[str, Any]:
    """The part of a config that shapes the graph. Of the labels, only their number counts."""
    essential = {key: value for key, value in config.items() if not _PROVENANCE.fullmatch(key)}
    count = len(config.get("id2label") or ())
    # transformers leaves the default of two labels out of the file.
    return essential | {"num_labels": count} if count not in (0, 2) else essential


def _image_size(processor: dict[str, Any]) -> list[int] | None:
    """The height and width that the preprocessor gives."""
    size = (processor.get("do_center_crop", True) and processor.get("crop_size")) or processor.get("size")
    if isinstance(size, dict):
        edge = size.get("shortest_edge")
        size = [size.get("height", edge), size.get("width", edge)]
    sizes: list[Any] = size if isinstance(size, list) else [size, size]
    return sizes if len(sizes) == 2 and all(isinstance(side, int) for side in sizes) else None
