"""The `architecture` stage: sorts a model's folder into what shapes the graph and what only goes with it.

Two fine-tunes of one architecture give the same `architecture`, so the second is only linked.
"""

import json
import re
from pathlib import Path
from typing import Any

from modelmake.core.base.errors import StageError
from modelmake.core.store.bundle import Bundle, StoredFile
from modelmake.core.worker.job import Job, Outputs
from modelmake.stage_args.export import ArchitectureArgs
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
    if CONFIG not in files:
        raise StageError(
            f"{label} has no {CONFIG}, so it is not a transformers model.\n"
            'Write the folder with save_pretrained, or name the class: model="file.py:Name".'
        )
    config = _parsed(job, files, CONFIG, label)
    code = {name: file for name, file in files.items() if name.endswith(".py") and args.trust_remote_code}
    repositories = auto_map.repositories(config) if args.trust_remote_code else []
    if not (code or repositories):
        config = _essential(config)
    processor = _parsed(job, files, "preprocessor_config.json", label)
    stored = job.store.put(json.dumps(config, sort_keys=True).encode())
    return {
        "architecture": Bundle({CONFIG: stored, **code}, {"image_size": _image_size(processor)}),
        "repositories": Bundle(data={"names": repositories}),
        "companions": Bundle({name: file for name, file in files.items() if _COMPANIONS.fullmatch(name)}),
    }


def _files(job: Job, folder: Path | Bundle) -> dict[str, StoredFile]:
    if isinstance(folder, Bundle):
        return {name: file for name, file in sorted(folder.files.items()) if "/" not in name}
    paths = sorted(folder.iterdir()) if folder.is_dir() else []
    wanted = (path for path in paths if _COMPANIONS.fullmatch(path.name) or path.suffix == ".py")
    return {path.name: job.store.put_file(path) for path in wanted if path.is_file()}


def _parsed(job: Job, files: dict[str, StoredFile], name: str, label: str) -> dict[str, Any]:
    try:
        return dict(json.loads(job.store.read(files[name]))) if name in files else {}
    except (ValueError, TypeError) as error:
        raise StageError(f"{label}/{name} is not a JSON object: {error}.\nSave the model again.") from error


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
