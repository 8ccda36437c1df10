"""The `architecture` stage: sorts a model's folder into what shapes the graph and what only goes with it.

Two fine-tunes of one architecture give the same `architecture`, so the second is only linked.
"""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from modelmake.core.base.errors import StageError
from modelmake.core.store.bundle import Bundle, StoredFile
from modelmake.core.worker.job import Job, Outputs
from modelmake.stage_args.export import AUTO_CLASSES, ArchitectureArgs
from modelmake.stages.torch.adapter import ADAPTER_CONFIG
from modelmake.stages.torch.pretrained import auto_map

CONFIG = "config.json"

_COMPANIONS = re.compile(
    r"((generation|preprocessor|processor|tokenizer)_)?config\.json|tokenizer.*|vocab.*|merges\.txt|bpe\.codes"
    r"|special_tokens_map\.json|added_tokens\.json|normalizer\.json|chat_template\..*|.*\.(model|spm|tiktoken)"
)
_PROVENANCE = re.compile(
    r"_name_or_path|_commit_hash|transformers(\.js)?_(version|config)|(torch_)?dtype|label2id|id2label"
    r"|finetuning_task|problem_type|task_specific_params|gradient_checkpointing|use_cache"
)


def run(job: Job, args: ArchitectureArgs) -> Outputs:
    files, label = _files(job, args.folder), args.label
    if CONFIG not in files and ADAPTER_CONFIG in files:
        base = _parsed(job, files, ADAPTER_CONFIG, label).get("base_model_name_or_path")
        raise StageError(f'{label} is an adapter of "{base}".\nGive that as model=, and this as adapter=.')
    if CONFIG not in files:
        raise StageError(
            f"{label} has no {CONFIG}, so it is not a transformers model.\n"
            'Write the folder with save_pretrained, or name the class: model="file.py:Name".'
        )
    if args.adapter_folder:
        own = _files(job, args.adapter_folder)
        files |= {name: own[name] for name in own if _COMPANIONS.fullmatch(name) and name != CONFIG}
    config = _parsed(job, files, CONFIG, label)
    needs = _adapter_needs(config, args.adapter.data) if args.adapter else {}
    if args.adapter and (fitted := _for_adapter(config, args.adapter.data)) != config:
        config, files[CONFIG] = fitted, job.store.put(json.dumps(fitted, indent=2).encode())
    code = {name: file for name, file in files.items() if name.endswith(".py") and args.trust_remote_code}
    repositories = auto_map.repositories(config) if args.trust_remote_code else []
    if not (code or repositories):
        config = _essential(config)
    processor = _parsed(job, files, "preprocessor_config.json", label)
    stored = job.store.put(json.dumps(config, sort_keys=True).encode())
    return {
        "architecture": Bundle({CONFIG: stored, **code}, {"image_size": _image_size(processor), **needs}),
        "repositories": Bundle(data={"names": repositories}),
        "companions": Bundle({name: file for name, file in files.items() if _COMPANIONS.fullmatch(name)}),
    }


def _files(job: Job, folder: Path | Bundle) -> dict[str, StoredFile]:
    if isinstance(folder, Bundle):
        return {name: file for name, file in sorted(folder.files.items()) if "/" not in name}
    paths = sorted(folder.iterdir()) if folder.is_dir() else []
    wanted = (
        path
        for path in paths
        if _COMPANIONS.fullmatch(path.name) or path.suffix == ".py" or path.name == ADAPTER_CONFIG
    )
    return {path.name: job.store.put_file(path) for path in wanted if path.is_file()}


def _parsed(job: Job, files: dict[str, StoredFile], name: str, label: str) -> dict[str, Any]:
    try:
        return dict(json.loads(job.store.read(files[name]))) if name in files else {}
    except (ValueError, TypeError) as error:
        raise StageError(f"{label}/{name} is not a JSON object: {error}.\nSave the model again.") from error


def _for_adapter(config: dict[str, Any], adapter: Mapping[str, Any]) -> dict[str, Any]:
    """A config with the class and the number of labels that an adapter was trained with."""
    if adapter["class"]:
        config = config | {"architectures": [adapter["class"]]}
    if (count := adapter["labels"]) and count != (
        len(config.get("id2label") or ()) or config.get("num_labels", 2)
    ):
        labels = {str(number): f"LABEL_{number}" for number in range(count)}
        config = {key: value for key, value in config.items() if key not in ("label2id", "num_labels")} | {
            "id2label": labels
        }
    return config


def _adapter_needs(config: Mapping[str, Any], adapter: Mapping[str, Any]) -> dict[str, Any]:
    """What loading must do for an adapter. It is mostly nothing, and the base model's trace then serves."""
    needs = {key: adapter[key] for key in ("task", "supplied", "untied") if adapter[key]}
    saved = (config.get("architectures") or [""])[0].replace("LMHeadModel", "ForCausalLM")
    if task := needs.get("task"):
        head = AUTO_CLASSES[task].removeprefix("AutoModel")
        if saved.endswith(head) if head else "For" not in saved:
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
