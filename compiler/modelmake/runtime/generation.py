"""Greedy generation, with the settings of a `generation_config.json` as transformers applies them."""

import json
from collections.abc import Mapping
from copy import copy
from pathlib import Path
from typing import Any

import numpy as np

from modelmake.core.base.errors import UsageError, suggest
from modelmake.runtime.decoding import ENCODER, Decoding, Part
from modelmake.runtime.errors import InputError
from modelmake.runtime.tensors import Array, TensorSpec, Values
from modelmake.runtime.token_rules import TokenRules, as_list

_DEFAULT_NEW_TOKENS = 20


def folder_of(graph: Path) -> Path:
    """The folder with a model's config and tokenizer. Some clients keep the graphs one below it."""
    folder = graph.parent
    return folder.parent if folder.name == "onnx" and not (folder / "config.json").exists() else folder


def generate(parts: Mapping[str, Part], graph: Path, max_new_tokens: int | None, inputs: Values) -> Array:
    """The tokens for `inputs`, from a model whose first part is the file `graph`."""
    if max_new_tokens is not None and (
        not isinstance(max_new_tokens, int | np.integer) or max_new_tokens < 1
    ):
        raise InputError(f"max_new_tokens must be 1 or more, not {max_new_tokens!r}.")
    settings, given = settings_in(folder_of(graph)), _checked(parts, inputs)
    transcribes = "no_timestamps_token_id" in settings
    if ENCODER in parts:
        ids, mask = given.pop("decoder_input_ids", None), None
        decoding = Decoding(parts, given)
        if ids is None:
            ids = _first_tokens(decoding, settings)
    else:
        decoding, ids, mask = Decoding(parts, {}), given["input_ids"], given["attention_mask"]
    start = ids.shape[1]
    count = max_new_tokens or settings.get("max_new_tokens")
    count = count or settings.get("max_length", start + _DEFAULT_NEW_TOKENS) - start
    rules, ends = TokenRules(settings, start, start + count), as_list(settings.get("eos_token_id"))
    padding = settings.get("pad_token_id", ends[0] if ends else 0)
    is_done, new = np.zeros(len(ids), bool), ids
    while ids.shape[1] < start + count and not is_done.all():
        scores = rules.applied(ids, decoding.step(new, mask)[:, -1].astype(np.float32))
        new, mask = np.where(is_done, padding, scores.argmax(-1))[:, None], None
        is_done |= np.isin(new[:, 0], ends)
        ids = np.concatenate([ids, new], 1)
    # A transcript comes without the tokens that it starts and ends with.
    return ids[:, start : ids.shape[1] - int(is_done.all())] if transcribes else ids


def _checked(parts: Mapping[str, Part], inputs: Values) -> dict[str, Array]:
    """The prompt, or the encoder's inputs, as arrays. A mask that is not given hides nothing."""
    tokens = TensorSpec("input_ids", "int64", ("batch_size", "sequence_length"))
    if ENCODER in parts:
        specs = {spec.name: spec for spec in parts[ENCODER].inputs}
        specs["decoder_input_ids"] = TensorSpec("decoder_input_ids", tokens.dtype, tokens.shape)
    else:
        specs = {
            name: TensorSpec(name, tokens.dtype, tokens.shape) for name in ("input_ids", "attention_mask")
        }
    first = next(iter(specs))
    # Tokenizers and feature extractors give these whether or not the model takes them.
    if stray := sorted(inputs.keys() - specs.keys() - {"attention_mask", "token_type_ids"}):
        raise InputError(
            f'there is no input "{stray[0]}".{suggest(stray[0], specs)} It takes {", ".join(specs)}.'
        )
    if first not in inputs:
        raise InputError(f'input "{first}" is missing. It takes {", ".join(specs)}.')
    given = {name: spec.cast(inputs[name]) for name, spec in specs.items() if name in inputs}
    for name, array in given.items():
        if not specs[name].fits(array.shape) or not array.size:
            raise specs[name].misfit(array)
    if "attention_mask" in specs:
        mask = given.setdefault("attention_mask", np.ones_like(given[first]))
        if mask.shape != given[first].shape:
            raise InputError(f"attention_mask has the shape {mask.shape}, and {first} {given[first].shape}.")
    return given


def settings_in(folder: Path) -> dict[str, Any]:
    """The generation config. An older model has those settings in its config."""
    for path in (folder / "generation_config.json", folder / "config.json"):
        if path.is_file():
            try:
                found = dict(json.loads(path.read_bytes()))
            except (ValueError, TypeError) as error:
                raise UsageError(f"{path} is not a JSON object: {error}.\nBuild the model again.") from error
            return {name: value for name, value in found.items() if value is not None}
    return {}


def _first_tokens(decoding: Decoding, settings: Mapping[str, Any]) -> Array:
    """The tokens that a decoder starts from. A speech model's also say the language and the task."""
    first = settings.get("decoder_start_token_id", settings.get("bos_token_id"))
    if first is None or decoding.encoded is None:
        raise InputError("the model's config has no decoder_start_token_id.\nGive decoder_input_ids.")
    ids = np.full((len(decoding.encoded), 1), first)
    if "no_timestamps_token_id" not in settings:
        return ids
    languages, tasks = settings.get("lang_to_id", {}), settings.get("task_to_id", {})
    if language := settings.get("language"):
        code = languages.get(language) or languages.get(f"<|{language}|>")
        if code is None:
            raise InputError(
                f'the language "{language}" is not a code such as "en".\nGive decoder_input_ids.'
            )
        tokens = [code, tasks.get(settings.get("task", "transcribe"))]
    elif "task" in settings:
        tokens = [None, tasks[settings["task"]]]
    else:
        tokens = [token for _, token in settings.get("forced_decoder_ids", ())] or [None]
    if languages and tokens[0] is None:
        codes = np.array(sorted(languages.values()))
        tokens[0] = codes[copy(decoding).step(ids)[:, -1, codes].argmax(-1)]
    if not np.array_equal(tokens[-1], settings["no_timestamps_token_id"]):
        tokens.append(settings["no_timestamps_token_id"])
    return np.column_stack(
        [ids, *(np.broadcast_to(token, len(ids)) for token in tokens if token is not None)]
    )
