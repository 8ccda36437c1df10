"""The signatures of models that generate: a decoder with a cache, and its encoder if it has one."""

from collections.abc import Iterator
from typing import Any

import torch
from transformers import DynamicCache, EncoderDecoderCache

from modelmake.core.base.errors import ModelmakeError, StageError
from modelmake.runtime.decoding import DECODER, ENCODER, PAST
from modelmake.stage_args.export import CACHED_TASKS, Call, PretrainedSource
from modelmake.stages.onnx.generative import (
    BATCH,
    ENCODER_LENGTH,
    FIRST_TOKEN,
    LAST_TOKEN,
    PAST_ENCODER_LENGTH,
    PAST_LENGTH,
    SEQUENCE,
    TASK,
    WINDOW,
)
from modelmake.stages.onnx.parts import PARTS
from modelmake.stages.torch.dry_run import without_values
from modelmake.stages.torch.messages import at, failing_line
from modelmake.stages.torch.pretrained.cache_kinds import require_standard_cache
from modelmake.stages.torch.pretrained.classes import is_called_by_rule
from modelmake.stages.torch.pretrained.decoder_step import (
    after_encoder,
    as_exported,
    both_parts,
    caching,
    decoder_step,
)
from modelmake.stages.torch.signature import Dynamic, Input, Signature
from modelmake.stages.torch.tensors import dtype_name

_TEXT, _TEXT_TO_TEXT, _SPEECH = CACHED_TASKS
_TASK_BY_INPUT = {"input_ids": _TEXT_TO_TEXT, "input_features": _SPEECH}
_POSITIONS = (
    "max_target_positions",
    "max_decoder_position_embeddings",
    "max_position_embeddings",
    "max_seq_len",
)
_WINDOWS = ("sliding_window", "attention_chunk_size", "window_size", "keep_window_size")
_OF_THE_INTERFACE = (
    "inputs",
    "method",
    "kwargs",
    "input_names",
    "outputs",
    "output_names",
    "dynamic_axes",
    "dynamic_shapes",
)
_TOKENS = 3


def generative_signature(model: Any, source: PretrainedSource, call: Call) -> Signature | None:
    """The signature for a task with a cache, or None if the model is exported for another."""
    task = source.task or _default_task(model, source)
    if task not in CACHED_TASKS:
        return None
    _refuse_own_interface(task, call)
    require_standard_cache(model.config, type(model))
    if task != _TEXT and not model.config.is_encoder_decoder:
        raise StageError(
            f'{type(model).__name__} is no encoder-decoder, as the task "{task}" needs.\n'
            "Export a wrapper of your own, with inputs=."
        )
    try:
        with without_values(model) as empty, as_exported(empty):
            signature = _of_decoder(empty) if task == _TEXT else _of_encoder_decoder(empty, task)
    except ModelmakeError:
        raise
    except Exception as error:  # The model is any code.
        reads_values = "DataDependent" in type(error).__name__
        cause = "its code reads a tensor's values" if reads_values else f"{type(error).__name__}: {error}"
        raise StageError(
            f"{type(model).__name__} cannot be traced with a cache: {cause}.{at(failing_line(error))}\n"
            "Export a wrapper of your own, or another task."
        ) from error
    signature.metadata[TASK] = task
    if window := _setting(model.config.get_text_config(decoder=True), _WINDOWS):
        signature.metadata[WINDOW] = str(window)
    return signature


def _default_task(model: Any, source: PretrainedSource) -> str | None:
    """The task with a cache for an encoder-decoder, unless the rule says what its decoder is given."""
    generates = model.config.is_encoder_decoder and model.can_generate()
    if not generates or is_called_by_rule(source, type(model), model.config):
        return None
    return _TASK_BY_INPUT.get(model.main_input_name)


def _refuse_own_interface(task: str, call: Call) -> None:
    for keyword in _OF_THE_INTERFACE:
        if getattr(call, keyword) and getattr(call, keyword) != getattr(Call(), keyword):
            raise StageError(
                f'the task "{task}" has inputs and outputs of its own, so {keyword} does not apply.\n'
                "Leave it out. ranges bounds the sizes, and a wrapper of your own can have any interface."
            )


def _of_decoder(model: Any) -> Signature:
    ids, cache = torch.ones(2, _TOKENS, dtype=torch.int64), DynamicCache()
    model(input_ids=ids, attention_mask=ids, **caching(model, cache))
    inputs = [
        Input("input_ids", "int64", [BATCH, SEQUENCE]),
        Input("attention_mask", "int64", [BATCH, f"{PAST_LENGTH} + {SEQUENCE}"]),
        Input("position_ids", "int64", [BATCH, SEQUENCE]),
        *(spec for pair in _caches(model, cache, "", PAST_LENGTH, _TOKENS) for spec in pair),
    ]
    return Signature((), {spec.name: spec for spec in inputs}, _lengths(model), function=decoder_step)


def _of_encoder_decoder(model: Any, task: str) -> Signature:
    dimensions = _lengths(model)
    if task == _SPEECH:
        encoder = [_features(model)]
    else:
        encoder = [Input(name, "int64", [BATCH, ENCODER_LENGTH]) for name in ("input_ids", "attention_mask")]
    sizes: dict[int | str, int] = {BATCH: 2, ENCODER_LENGTH: 8}
    examples = {
        spec.name: torch.ones([sizes.get(d) or int(d) for d in spec.dims], dtype=getattr(torch, spec.dtype))
        for spec in encoder
    }
    hidden = model.get_encoder()(**examples).last_hidden_state
    decoder = [
        Input("input_ids", "int64", [BATCH, SEQUENCE]),
        Input("encoder_hidden_states", dtype_name(hidden.dtype), [BATCH, ENCODER_LENGTH, hidden.shape[2]]),
    ]
    given = {"input_ids": torch.ones(2, _TOKENS, dtype=torch.int64), "encoder_hidden_states": hidden}
    if task != _SPEECH:
        decoder.append(Input("encoder_attention_mask", "int64", [BATCH, ENCODER_LENGTH]))
        given["encoder_attention_mask"] = examples["attention_mask"]
    own, cross = DynamicCache(), DynamicCache()
    after_encoder(model, given, **caching(model, EncoderDecoderCache(own, cross)))
    layers = zip(
        _caches(model, own, ".decoder", PAST_LENGTH, _TOKENS),
        _caches(model, cross, ".encoder", PAST_ENCODER_LENGTH, hidden.shape[1]),
        strict=True,
    )
    decoder += [spec for first, second in layers for spec in (*first, *second)]
    for part, specs in ((ENCODER, encoder), (DECODER, decoder)):
        for spec in specs:
            spec.name = f"{part}/{spec.name}"
    if task == _SPEECH:
        longest = hidden.shape[1]
    else:
        longest = _setting(getattr(model.get_encoder(), "config", model.config), _POSITIONS)
    dimensions[ENCODER_LENGTH] = Dynamic(min(11, longest or 11), None, longest)
    dimensions[PAST_ENCODER_LENGTH] = Dynamic(4, 0, longest)
    signature = Signature((), {s.name: s for s in (*encoder, *decoder)}, dimensions, function=both_parts)
    signature.metadata = {PARTS: f"{ENCODER},{DECODER}"} | dict(_special_tokens(model.config))
    return signature


def _features(model: Any) -> Input:
    """The spectrogram that a speech encoder takes, which is as long as its table of positions allows."""
    config, encoder = model.config, model.get_encoder()
    strides = [layer.stride[0] for layer in encoder.children() if isinstance(layer, torch.nn.Conv1d)]
    bins, positions = getattr(config, "num_mel_bins", None), getattr(config, "max_source_positions", None)
    if model.main_input_name != "input_features" or not (bins and positions and strides):
        raise StageError(
            f"{type(model).__name__} does not take a spectrogram of a fixed length, as this task needs.\n"
            "Export a wrapper of your own, with inputs=."
        )
    for stride in strides:
        positions *= stride
    return Input("input_features", dtype_name(model.dtype), [BATCH, bins, positions])


def _caches(model: Any, cache: Any, side: str, length: str, tokens: int) -> list[list[Input]]:
    """The key and the value of each layer that has put `tokens` positions into `cache`."""
    layers = {index: layer for index, layer in enumerate(cache.layers) if layer.is_initialized}
    tensors = [tensor for layer in layers.values() for tensor in (layer.keys, layer.values)]
    if not tensors or any(t.ndim != 4 or (t.shape[0], t.shape[2]) != (2, tokens) for t in tensors):
        raise StageError(
            f"{type(model).__name__} does not keep a cache of [batch, heads, length, head size].\n"
            'Export it without one, as with task="text-generation".'
        )
    return [
        [
            Input(
                f"{PAST}.{index}{side}.{kind}", dtype_name(t.dtype), [BATCH, t.shape[1], length, t.shape[3]]
            )
            for kind, t in (("key", layer.keys), ("value", layer.values))
        ]
        for index, layer in layers.items()
    ]


def _lengths(model: Any) -> dict[str, Dynamic]:
    longest = _setting(model.config.get_text_config(decoder=True), _POSITIONS)
    return {
        BATCH: Dynamic(2),
        SEQUENCE: Dynamic(_TOKENS, None, longest),
        PAST_LENGTH: Dynamic(5, 0, longest and longest - 1),
    }


def _setting(config: Any, names: tuple[str, ...]) -> int | None:
    values = (getattr(config, name, None) for name in names)
    return next((value for value in values if isinstance(value, int) and 1 < value < 1 << 31), None)


def _special_tokens(config: Any) -> Iterator[tuple[str, str]]:
    for name in (FIRST_TOKEN, LAST_TOKEN):
        token = getattr(config, name, None)
        if token is not None:
            yield name, str(token[0] if isinstance(token, list) else token)
