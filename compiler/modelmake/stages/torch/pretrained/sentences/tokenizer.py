"""Rewrites a model's tokenizer files, so that they cut and lower-case a text as `encode` does."""

import json
from collections.abc import Mapping
from typing import Any

from modelmake.core.base.errors import StageError
from modelmake.core.store.bundle import StoredFile
from modelmake.core.worker.job import Job
from modelmake.stages.torch.pretrained.folder import json_object
from modelmake.stages.torch.pretrained.sentences.pipeline import Pipeline

_SETTINGS, _TOKENIZER = "tokenizer_config.json", "tokenizer.json"
# transformers writes 1e30 for a tokenizer with no limit.
_NO_LIMIT = 10**9


def as_encode_uses(
    job: Job, files: Mapping[str, StoredFile], pipeline: Pipeline, config: Mapping[str, Any], label: str
) -> dict[str, StoredFile]:
    """The files that take the place of some among `files`, a model's companions."""

    def parsed(name: str) -> dict[str, Any]:
        return json_object(job.store.read(files[name]), f"{label}/{name}") if name in files else {}

    settings, tokenizer = parsed(_SETTINGS), parsed(_TOKENIZER)
    has_template = settings.get("chat_template") or any(name.startswith("chat_template.") for name in files)
    if has_template and pipeline.takes_chat_template:
        job.warn(
            "encode passes each text through the tokenizer's chat template, as a user's message; do the same"
        )
    length = pipeline.tokenizer.get("model_max_length") or _longest(settings, config)
    settings |= pipeline.tokenizer
    if pipeline.is_lower_case:
        settings, tokenizer = _lower_casing(job, files, settings, label)
    if length:
        settings["model_max_length"] = length
        if "max_length" in settings:
            settings["max_length"] = length
    if tokenizer:
        _set_lengths(tokenizer, settings, length)
    written = {_SETTINGS: (settings, 2), _TOKENIZER: (tokenizer, None)}
    return {
        name: job.store.put(json.dumps(content, indent=indent, ensure_ascii=False).encode())
        for name, (content, indent) in written.items()
        if content
    }


def _longest(settings: Mapping[str, Any], config: Mapping[str, Any]) -> int | None:
    """The length at which a model with no `max_seq_length` cuts."""
    limits = (
        settings.get("model_max_length", settings.get("max_len")),
        config.get("max_position_embeddings", config.get("n_positions") if "n_embd" in config else None),
    )
    return min((int(limit) for limit in limits if limit and 0 < limit < _NO_LIMIT), default=None)


def _set_lengths(tokenizer: dict[str, Any], settings: Mapping[str, Any], length: int | None) -> None:
    """Set how a tokenizer.json cuts and pads. As saved, it has the lengths of its last use in training."""
    before = (tokenizer.get("truncation") or {}).get("direction", "Right")
    cut = {
        "strategy": "LongestFirst",
        "stride": 0,
        "direction": settings.get("truncation_side", before).title(),
    }
    tokenizer["truncation"] = cut | {"max_length": length} if length else None
    if padding := tokenizer.get("padding"):
        padding["strategy"] = "BatchLongest"
        padding["direction"] = settings.get("padding_side", padding["direction"]).title()


def _lower_casing(
    job: Job, files: Mapping[str, StoredFile], settings: Mapping[str, Any], label: str
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The settings and the tokenizer.json of a tokenizer that starts by lower-casing.

    A model's own tokenizer class builds its normalizer anew, so they name the class that obeys the file.
    """
    import transformers

    folder = job.scratch / "tokenizer"
    job.store.extract(files, folder)
    (folder / _SETTINGS).write_text(json.dumps(settings))
    try:
        loaded = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        tokenizer = json.loads(loaded.backend_tokenizer.to_str())
    except (OSError, ValueError, ImportError, AttributeError) as error:
        raise StageError(
            f"{label} has do_lower_case, and its tokenizer cannot be written with that step: {error}\n"
            "Set do_lower_case to false in sentence_bert_config.json, and lower-case the texts yourself."
        ) from error
    normalizer = tokenizer["normalizer"]
    steps = normalizer.get("normalizers", [normalizer]) if normalizer else []
    if {"type": "Lowercase"} not in steps:
        tokenizer["normalizer"] = {"type": "Sequence", "normalizers": [{"type": "Lowercase"}, *steps]}
    generic = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "model_input_names": loaded.model_input_names,
        "padding_side": loaded.padding_side,
    }
    return {**settings, **loaded.special_tokens_map, **generic}, tokenizer
