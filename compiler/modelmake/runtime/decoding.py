"""Runs a decoder step by step, with its key-value cache, after its encoder if it has one."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from modelmake.runtime.tensors import Array, TensorSpec, Values

ENCODER, DECODER = "encoder_model", "decoder_model_merged"
"""The names of an encoder-decoder's parts."""
PAST, PRESENT = "past_key_values", "present"
"""The first word of the name of each cache that goes in, and of each that comes out."""

_STEP_INPUTS = {"input_ids", "attention_mask", "position_ids"}
_FROM_ENCODER = {"encoder_hidden_states", "encoder_attention_mask"}


class Part(NamedTuple):
    """One graph of a model, in any runtime."""

    inputs: Sequence[TensorSpec]
    run: Callable[[Values], Values]


def is_cache(name: str) -> bool:
    return name.startswith(f"{PAST}.")


def present_of(past: str) -> str:
    return PRESENT + past.removeprefix(PAST)


def is_decoder(inputs: Sequence[TensorSpec], outputs: Sequence[str], *, has_encoder: bool = False) -> bool:
    """Whether a graph gives logits for tokens, and takes nothing that `Decoding` cannot make."""
    caches = [spec for spec in inputs if is_cache(spec.name)]
    others = {spec.name for spec in inputs} - {spec.name for spec in caches}
    return (
        "logits" in outputs
        and "input_ids" in others
        and others <= (_STEP_INPUTS | _FROM_ENCODER if has_encoder else _STEP_INPUTS)
        and all(present_of(spec.name) in outputs and _can_be_empty(spec) for spec in caches)
    )


def _can_be_empty(cache: TensorSpec) -> bool:
    return [isinstance(size, int) for size in (cache.shape or ())[1:]] == [True, False, True]


def positions(mask: Array) -> Array:
    """Each token's place in its own row, which does not count the padding."""
    return np.asarray(np.where(mask, np.cumsum(mask, -1) - 1, 0))


class Decoding:
    """One batch on its way through a model. It starts with an empty cache, and a copy goes on by itself.

    Args:
        encoder_feeds: The encoder's inputs, for a model that has one.
    """

    def __init__(self, parts: Mapping[str, Part], encoder_feeds: Values) -> None:
        self._decoder = list(parts.values())[-1]
        self._state: dict[str, Array] = {}
        self._ids = self._mask = np.zeros((0, 0), np.int64)
        self.encoded: Array | None = None
        """The encoder's output."""
        if ENCODER in parts:
            self.encoded = parts[ENCODER].run(encoder_feeds)["last_hidden_state"]
            self._state["encoder_hidden_states"] = self.encoded
            whole = np.ones(self.encoded.shape[:2], np.int64)
            self._state["encoder_attention_mask"] = encoder_feeds.get("attention_mask", whole)

    def step(self, ids: Array, mask: Array | None = None) -> Array:
        """The logits after each of these tokens, which follow those of the earlier steps."""
        caches = [spec for spec in self._decoder.inputs if is_cache(spec.name)]
        self._ids = _joined(self._ids, ids)
        self._mask = _joined(self._mask, np.ones_like(ids) if mask is None else mask)
        # Without a cache, each step takes the whole sequence again.
        fed = ids if caches else self._ids
        known = {
            **{spec.name: _empty(spec, len(ids)) for spec in caches},
            **self._state,
            "input_ids": fed,
            "attention_mask": self._mask,
            "position_ids": positions(self._mask)[:, -fed.shape[1] :],
        }
        outputs = self._decoder.run(
            {spec.name: np.asarray(known[spec.name], spec.dtype, order="C") for spec in self._decoder.inputs}
        )
        self._state = self._state | {spec.name: outputs[present_of(spec.name)] for spec in caches}
        return np.asarray(outputs["logits"][:, -ids.shape[1] :])


def _joined(before: Array, more: Array) -> Array:
    return np.concatenate([before, more], 1) if before.size else more


def _empty(cache: TensorSpec, rows: int) -> Array:
    _, heads, _, size = cache.shape or ()
    return np.zeros((rows, int(heads or 0), 0, int(size or 0)), cache.dtype)
