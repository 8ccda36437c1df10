"""Calls a transformers model as its exported graphs are called: with flat tensors, its cache among them."""

import inspect
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import torch
from transformers import DynamicCache, DynamicLayer, EncoderDecoderCache, GradientCheckpointingLayer
from transformers.integrations import moe, sdpa_attention
from transformers.modeling_outputs import BaseModelOutput

from modelmake.runtime.decoding import DECODER, ENCODER, PAST, PRESENT
from modelmake.stages.torch.pretrained.experts import every_expert

Tensors = Mapping[str, torch.Tensor]


def decoder_step(model: Any, /, **inputs: torch.Tensor) -> Tensors:
    """One step of a model that is only a decoder."""
    cache = _cache(inputs, "", _Layer)
    with as_exported(model):
        logits = model(**accepted(model, inputs), **caching(model, cache)).logits
    return {"logits": logits} | {
        name: tensor for layer in _presents(cache, "") for name, tensor in layer.items()
    }


def both_parts(model: Any, /, **inputs: torch.Tensor) -> Tensors:
    """The encoder, and beside it one step of the decoder, each on inputs of its own."""
    with as_exported(model):
        encoded = model.get_encoder()(**_of_part(inputs, ENCODER)).last_hidden_state
        decoded = _step_after_encoder(model, _of_part(inputs, DECODER))
    return {f"{ENCODER}/last_hidden_state": encoded} | {f"{DECODER}/{name}": t for name, t in decoded.items()}


def accepted(model: Any, inputs: Tensors) -> Tensors:
    """The tokens and their mask, and their positions if the model takes those, as it would in `generate`."""
    names = ["input_ids", "attention_mask"]
    if "position_ids" in inspect.signature(model.forward).parameters:
        names.append("position_ids")
    return {name: inputs[name] for name in names if name in inputs}


def caching(model: Any, cache: Any) -> dict[str, Any]:
    """The arguments that have a model use `cache`. transformers is changing the name of the first."""
    name = "cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values"
    return {name: cache, "use_cache": True}


def after_encoder(model: Any, inputs: Tensors, **options: Any) -> Any:
    """Call an encoder-decoder on the output of its encoder."""
    masks = {"attention_mask": inputs["encoder_attention_mask"]} if "encoder_attention_mask" in inputs else {}
    hidden = inputs["encoder_hidden_states"]
    return model(
        encoder_outputs=_encoder_output(model, hidden),
        decoder_input_ids=inputs["input_ids"],
        **masks,
        **options,
    )


def _encoder_output(model: Any, hidden: torch.Tensor) -> Any:
    output = BaseModelOutput(last_hidden_state=hidden)
    # A mixture of experts passes these on unseen.
    output.router_logits = output.router_probs = None
    return output


def _step_after_encoder(model: Any, inputs: Tensors) -> Tensors:
    hidden = inputs["encoder_hidden_states"]
    own, cross = _cache(inputs, ".decoder", _Layer), _cache(inputs, ".encoder", _CrossLayer)
    cache = EncoderDecoderCache(own, cross)
    cache.is_updated = dict.fromkeys(cache.is_updated, False)
    known = next(layer.keys for layer in cross.layers if layer.is_initialized).shape[2]
    length = hidden.shape[1]
    for layer in cross.layers:
        layer.lacking = length - known
    # Keys are projected only for the positions that the cache lacks: all of them, and from then on none. One
    # more is always given, since a reshape to (batch, -1, ...) is not defined for an empty tensor.
    rest = hidden.index_select(1, _last(length - known + 1, length).clamp(min=0))
    with _replaced_in_layers(model, hidden, rest):
        logits = after_encoder(model, inputs, **caching(model, cache)).logits
    layers = zip(_presents(own, ".decoder"), _presents(cross, ".encoder"), strict=True)
    return {"logits": logits} | {name: t for pair in layers for half in pair for name, t in half.items()}


class _Layer(DynamicLayer):  # type: ignore[misc]
    """One layer's cache, which starts with the tensors that it is given and keeps every position."""

    def __init__(self, keys: torch.Tensor, values: torch.Tensor) -> None:
        super().__init__()
        self.keys, self.values, self.device, self.is_initialized = keys, values, keys.device, True

    def get_seq_length(self) -> int:
        return self.keys.shape[2]


class _CrossLayer(_Layer):
    """One layer's cache of the encoder's output. It takes only the positions that it is `lacking`."""

    lacking: int

    def update(self, keys: torch.Tensor, values: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        last = _last(self.lacking, keys.shape[2])
        return super().update(keys.index_select(2, last), values.index_select(2, last))


def _last(count: int, length: int) -> torch.Tensor:
    """The last `count` positions. A slice would put conditions on the sizes."""
    return torch.arange(length - count, length)


def _cache(inputs: Tensors, side: str, kind: type[_Layer]) -> Any:
    """The cache whose tensors are among `inputs`. A layer with none, which keeps nothing, stays empty."""
    count = 1 + max(int(name.split(".")[1]) for name in inputs if name.startswith(f"{PAST}."))
    names = [f"{PAST}.{index}{side}" for index in range(count)]
    cache = DynamicCache()
    cache.layers = [
        kind(inputs[f"{name}.key"], inputs[f"{name}.value"]) if f"{name}.key" in inputs else DynamicLayer()
        for name in names
    ]
    return cache


def _presents(cache: Any, side: str) -> list[Tensors]:
    return [
        {f"{PRESENT}.{index}{side}.key": layer.keys, f"{PRESENT}.{index}{side}.value": layer.values}
        for index, layer in enumerate(cache.layers)
        if isinstance(layer, _Layer)
    ]


def _of_part(inputs: Tensors, part: str) -> Tensors:
    return {name.removeprefix(f"{part}/"): t for name, t in inputs.items() if name.startswith(f"{part}/")}


@contextmanager
def as_exported(model: torch.nn.Module) -> Iterator[None]:
    """Choose the forms of attention, of experts and of rotary positions that suit a graph."""
    with ExitStack() as patches:
        # Attention then reads the cache as it is, with no copy of a head for each query that shares it.
        patches.enter_context(patch.object(sdpa_attention, "use_gqa_in_sdpa", lambda *_: True))
        patches.enter_context(
            patch.object(moe.ALL_EXPERTS_FUNCTIONS, "get_interface", lambda *_: every_expert)
        )
        for module in model.modules():
            # Its frequencies change only past the model's positions, where the graph's ranges end.
            if getattr(module, "rope_type", None) == "dynamic":
                patches.enter_context(patch.object(module, "rope_type", "default"))
        yield


@contextmanager
def _replaced_in_layers(model: torch.nn.Module, old: torch.Tensor, new: torch.Tensor) -> Iterator[None]:
    """Give each layer `new` in place of `old`. The masks are made before the layers, from the whole."""

    def replace(module: torch.nn.Module, args: Any, kwargs: Any) -> Any:
        return (
            tuple(new if value is old else value for value in args),
            {name: new if value is old else value for name, value in kwargs.items()},
        )

    with ExitStack() as hooks:
        for module in model.modules():
            if isinstance(module, GradientCheckpointingLayer):
                hooks.enter_context(module.register_forward_pre_hook(replace, with_kwargs=True))
        yield
