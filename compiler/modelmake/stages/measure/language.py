"""The metrics of models that generate: perplexity, and the word error rate."""

from collections.abc import Iterator

import numpy as np

from modelmake.core.base.errors import StageError
from modelmake.core.base.extras import importing_extra
from modelmake.runtime import InputError
from modelmake.runtime.decoding import ENCODER, Decoding, is_cache
from modelmake.runtime.generation import folder_of, settings_in
from modelmake.runtime.model import decoding_parts
from modelmake.runtime.tensors import Array
from modelmake.stage_args.measure import MetricArgs
from modelmake.stages.measure.classes import label_of
from modelmake.stages.measure.examples import Example, Examples
from modelmake.stages.measure.feeds import fitted
from modelmake.stages.measure.loading import Loaded
from modelmake.stages.measure.score import Score, blaming

_LONGEST_TEXT = 2048
# The logits of a step of this length take 0.25 GB for the largest vocabularies.
_LONGEST_STEP = 256
_MOST_GENERATED = 256


def losses(loaded: Loaded, examples: Examples, args: MetricArgs) -> Iterator[Score]:
    """The negative log-likelihood of each text. An encoder-decoder's text is its label."""
    _require_generator(loaded, args.metric)
    model = loaded.model
    parts = decoding_parts(model)
    for example in examples:
        with blaming(example):
            if ENCODER in parts:
                encoder = fitted(model.inputs, example.arrays)
                start = settings_in(folder_of(model.path))["decoder_start_token_id"]
                text = examples.preprocessor.tokenizer(text_target=str(label_of(example)))["input_ids"]
                pieces = [np.array(text if text[:1] == [start] and start != text[-1] else [start, *text])]
            else:
                ids, encoder = _tokens(example), {}
                length = min(_longest(loaded), _LONGEST_TEXT)
                pieces = [ids[start : start + length] for start in range(0, len(ids), length)]
            scored = [piece for piece in pieces if len(piece) > 1]
            loss = sum(_loss(loaded, Decoding(parts, encoder), piece) for piece in scored)
        if not np.isfinite(loss):
            raise StageError(f"the loss of {example.place} is not finite.\nCheck the model's weights.")
        yield Score(example.place, float(loss), sum(len(piece) - 1 for piece in scored))


def word_errors(loaded: Loaded, examples: Examples, args: MetricArgs) -> Iterator[Score]:
    """The edits that turn what the model generates into each label, as jiwer counts them."""
    with importing_extra("wer", "jiwer", "hf"):
        import jiwer
    _require_generator(loaded, args.metric)
    model, tokenizer = loaded.model, examples.preprocessor.tokenizer
    normalized = jiwer.Compose([jiwer.ToLowerCase(), jiwer.RemovePunctuation()] if args.normalize else [])
    has_limit = {"max_length", "max_new_tokens"} & settings_in(folder_of(model.path)).keys()
    for example in examples:
        expected = str(label_of(example))
        with blaming(example):
            given = (
                fitted(model.inputs, example.arrays)
                if ENCODER in model.parts
                else {"input_ids": _tokens(example)[None]}
            )
            prompt = 0 if ENCODER in model.parts else given["input_ids"].shape[1]
            room = (loaded.positions or _LONGEST_TEXT) - max(prompt, 1)
            (ids,) = model.generate(max_new_tokens=None if has_limit else min(_MOST_GENERATED, room), **given)
        actual = tokenizer.decode(ids[prompt:], skip_special_tokens=True).strip()
        words = jiwer.process_words(normalized(expected), normalized(actual))
        edits = words.substitutions + words.deletions + words.insertions
        yield Score(
            example.place, edits, words.hits + words.substitutions + words.deletions, expected, actual
        )


def _require_generator(loaded: Loaded, metric: str) -> None:
    is_masked = any(str(name).endswith("ForMaskedLM") for name in loaded.config.get("architectures") or ())
    logits = next(
        (spec for spec in list(loaded.model.parts.values())[-1].outputs if spec.name == "logits"), None
    )
    if not loaded.model.generates or is_masked or (logits and logits.shape and len(logits.shape) != 3):
        raise StageError(
            f"{metric} is for a model that predicts the next token, and this is none.\n"
            'Export it with a task such as "text-generation-with-past", or choose another metric.'
        )


def _tokens(example: Example) -> Array:
    """An example's tokens, without padding."""
    ids = example.arrays.get("input_ids")
    if ids is None or ids.ndim != 2 or ids.dtype.kind not in "iu":
        raise InputError('it has no array "input_ids" of integers, with a row for each text.')
    return np.asarray(ids[0][example.arrays.get("attention_mask", np.ones_like(ids))[0] != 0])


def _longest(loaded: Loaded) -> int:
    """The most tokens of one text. With a cache, that is not the most of one step."""
    for spec in loaded.interface.inputs:
        if is_cache(spec.name):
            past = loaded.interface.dimensions.get(spec.dimension_names()[2])
            return min(
                loaded.positions or _LONGEST_TEXT, past.high + 1 if past and past.high else _LONGEST_TEXT
            )
    return loaded.context or _LONGEST_TEXT


def _loss(loaded: Loaded, decoding: Decoding, ids: Array) -> float:
    decoder = list(loaded.model.parts.values())[-1]
    rows, length = next(spec.shape for spec in decoder.inputs if spec.name == "input_ids") or (None, None)
    has_cache = any(is_cache(spec.name) for spec in decoder.inputs)
    given, total = ids[:-1], 0.0
    step = len(given)
    if has_cache:
        step = length if isinstance(length, int) else min(loaded.context or _LONGEST_STEP, _LONGEST_STEP)
    for start in range(0, len(given), step):
        fed, targets = given[start : start + step], ids[start + 1 : start + step + 1]
        # No token attends to what follows it, so a fixed length is filled up with anything.
        fed = np.pad(fed, (0, length - len(fed))) if isinstance(length, int) else fed
        logits = decoding.step(np.tile(fed, (rows if isinstance(rows, int) else 1, 1)))[0]
        for row, target in zip(logits, targets, strict=False):
            shifted = row.astype(np.float64) - float(row.max())
            total += float(np.log(np.exp(shifted).sum()) - shifted[target])
    return total
