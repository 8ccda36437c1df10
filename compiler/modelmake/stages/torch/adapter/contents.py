"""Reads what a LoRA adapter does to each weight, from its config and the names and shapes of its tensors.

The stage's `changes` has a `Change` for each weight, by its name in the base model. `config` is the file
that PEFT loads. `base` is what the base model must be like. None of them depends on the tensors' values.
"""

import json
import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypedDict

from modelmake.core.base.errors import StageError
from modelmake.core.store.bundle import Bundle
from modelmake.core.worker.job import Job, Outputs
from modelmake.stage_args.adapter import ReadAdapterArgs
from modelmake.stages.torch.adapter import ADAPTER_CONFIG

_KEY = re.compile(r"(?:base_model\.model\.)?(.+)")
_FACTOR = re.compile(
    r"(?P<module>.+)\.lora_(?:(?P<matrix>[AB])\.(?P<part>weight|bias)|embedding_(?P<table>[AB]))"
)
_WRAPPERS = re.compile(r"\.(base_layer|modules_to_save)(?=\.|$)")
# Variants whose effect is not a sum of the weight and a product of two matrices.
_UNMERGED = """alora_invocation_tokens arrow_config kasa_config layer_replication megatron_config
    monteclora_config target_parameters trainable_token_indices use_bdlora use_dora
    use_qalora""".split()  # noqa: SIM905
# Every other way to initialize an adapter also changes the base model's weights.
_PLAIN_STARTS = (True, False, "eva", "gaussian", "orthogonal")
_REMEDY = "Merge it with PEFT's merge_and_unload(), and export the saved result."
_TASKS = {
    "CAUSAL_LM": "text-generation",
    "FEATURE_EXTRACTION": "feature-extraction",
    "QUESTION_ANS": "question-answering",
    "SEQ_CLS": "text-classification",
    "TOKEN_CLS": "token-classification",
}
_HEADS = ("classifier.weight", "classifier.out_proj.weight", "score.weight")


class Change(TypedDict, total=False):
    """What an adapter does to one weight. The texts are the names of its tensors."""

    saved: str
    """Takes the place of the base model's value."""
    up: str
    down: str
    """The weight gains `factor * up @ down`. A bias has no `down`."""
    factor: float
    is_table: bool
    """The weight is an embedding, which gains the transpose."""


def run(job: Job, args: ReadAdapterArgs) -> Outputs:
    config = _config(args.folder, args.label)
    shapes = {name: entry.get("shape") for name, entry in args.skeleton.data.items()}
    changes = _changes(config, shapes, args.label)
    used = {key for change in changes.values() for key in change.values() if isinstance(key, str)}
    stored = job.store.put(json.dumps(config | {"base_model_name_or_path": None}, sort_keys=True).encode())
    return {
        "changes": Bundle(
            data={"changes": changes, "tensors": {n: args.skeleton.data[n] for n in sorted(used)}}
        ),
        "config": Bundle({ADAPTER_CONFIG: stored}),
        "base": Bundle(data=_base(config, changes, shapes)),
    }


def _config(folder: Path, label: str) -> dict[str, Any]:
    try:
        config = dict(json.loads((folder / ADAPTER_CONFIG).read_bytes()))
    except (FileNotFoundError, NotADirectoryError) as error:
        raise StageError(
            f"{label} is no folder with an {ADAPTER_CONFIG}.\n"
            "Give the folder that PEFT's save_pretrained wrote."
        ) from error
    except (ValueError, TypeError) as error:
        raise StageError(
            f"{label}/{ADAPTER_CONFIG} is not a JSON object: {error}.\nSave it again."
        ) from error
    if config.get("peft_type") != "LORA":
        raise StageError(
            f"{label} is a {config.get('peft_type')} adapter, and only LoRA can be merged.\n{_REMEDY}"
        )
    unmerged = [option for option in _UNMERGED if config.get(option)]
    if config.get("init_lora_weights", True) not in _PLAIN_STARTS:
        unmerged.append("init_lora_weights")
    if unmerged:
        options = " and ".join(f"{option}={config[option]!r}" for option in unmerged)
        raise StageError(f"{label} has {options}, which cannot be merged.\n{_REMEDY}")
    # PEFT writes these from sets, in another order each time.
    return config | {
        key: sorted(config[key])
        for key in ("target_modules", "exclude_modules")
        if isinstance(config.get(key), list)
    }


def _changes(config: Mapping[str, Any], shapes: Mapping[str, Any], label: str) -> dict[str, Change]:
    changes: dict[str, Change] = {}
    for key in shapes:
        name = _WRAPPERS.sub("", _KEY.sub(r"\1", key))
        if shapes[key] is None or (".lora_" in name and not _FACTOR.fullmatch(name)):
            raise StageError(f'{label} has "{key}", which cannot be merged.\n{_REMEDY}')
        if not (match := _FACTOR.fullmatch(name)):
            if ".original_module." not in name:
                changes.setdefault(name, {})["saved"] = key
            continue
        change = changes.setdefault(f"{match['module']}.{match['part'] or 'weight'}", {})
        change["down" if "A" in (match["matrix"], match["table"]) else "up"] = key
        rank = _setting(config, match["module"], "r", "rank")
        alpha = _setting(config, match["module"], "lora_alpha", "alpha")
        change["factor"] = alpha / (math.sqrt(rank) if config.get("use_rslora") else rank)
        change["is_table"] = bool(match["table"])
        if "down" in change and shapes[change["down"]][0] != rank:
            raise StageError(
                f'{label}: "{change["down"]}" has a rank of {shapes[change["down"]][0]}, '
                f"and {ADAPTER_CONFIG} says {rank}.\nThe two files are of different adapters. Save it again."
            )
    for name, change in changes.items():
        if name.endswith(".weight") and ("up" in change) != ("down" in change):
            raise StageError(f'{label} has only one of the two matrices for "{name}".\nSave it again.')
    if not changes:
        raise StageError(f"{label} has no tensors, so it would change nothing.\nSave it again.")
    return changes


def _setting(config: Mapping[str, Any], module: str, key: str, kind: str) -> float:
    """A module's rank or alpha. PEFT takes the first pattern that matches the end of its name."""
    patterns = (config.get(f"{kind}_pattern") or {}).items()
    own = (value for pattern, value in patterns if re.fullmatch(rf"(.*\.)?({pattern})", module))
    setting: float = next(own, config.get(key, 8))
    return setting


def _base(
    config: Mapping[str, Any], changes: Mapping[str, Change], shapes: Mapping[str, Any]
) -> dict[str, Any]:
    """What a transformers model needs, to take the adapter. Most adapters of one base give the same."""
    saved = {name: shapes[change["saved"]] for name, change in changes.items() if "saved" in change}
    # Ties are between the embeddings and the head, which lie outside the numbered layers.
    outer = [name for name in sorted(changes) if not re.search(r"\.\d+\.", name)]
    return {
        "task": _TASKS.get(config.get("task_type") or ""),
        "class": (config.get("auto_mapping") or {}).get("base_model_class"),
        "labels": next((saved[name][0] for name in _HEADS if name in saved), None),
        "supplied": [name for name in outer if name in saved],
        "untied": outer,
    }
