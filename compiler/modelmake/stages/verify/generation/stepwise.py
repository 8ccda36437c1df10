"""A model's parts as one function from a text to its logits, which is what a judge compares."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from modelmake.runtime.decoding import Decoding, Part
from modelmake.runtime.tensors import Array, Values
from modelmake.stages.verify.generation.texts import Text
from modelmake.stages.verify.noise import HasWeights, Jitter

_LONGEST_UNCACHED = 1024


@dataclass(frozen=True)
class Stepwise:
    """Feeds a text in its own steps, or `at_once`. It gives the logits of the `last` so many positions."""

    parts: Mapping[str, Part]
    last: int
    at_once: bool = False

    def __call__(self, feeds: Values) -> Values:
        text = Text.of(feeds)
        length = text.ids.shape[1]
        decoding, logits, start = Decoding(self.parts, text.encoder), [], 0
        for count in [length] if self.at_once and length <= _LONGEST_UNCACHED else text.steps:
            step = slice(start, start := start + count)
            # A view would keep all of a long step's logits.
            result = decoding.step(text.ids[:, step], text.mask[:, step])[:, -self.last :].copy()
            if start > length - self.last:
                logits.append(result)
        return without_padding(text, np.concatenate(logits, 1)[:, -self.last :], decoding.encoded)

    def run_jittered(self, feeds: Values, jitter: Jitter) -> Values:
        parts = {
            name: part._replace(run=partial(part.run.run_jittered, jitter=jitter))
            if isinstance(part.run, HasWeights)
            else part
            for name, part in self.parts.items()
        }
        return replace(self, parts=parts)(feeds)


@dataclass(frozen=True)
class Uncached:
    """A PyTorch model that takes a whole text at once, with the same results as a `Stepwise`."""

    model: Any
    last: int

    def __call__(self, feeds: Values) -> Values:
        text = Text.of(feeds)
        return without_padding(text, *self.model.uncached(text.ids, text.mask, text.encoder, self.last))

    def run_jittered(self, feeds: Values, jitter: Jitter) -> Values:
        with self.model.jittered(jitter):
            return self(feeds)


def without_padding(text: Text, logits: Array, encoded: Array | None) -> Values:
    """The outputs by name, with zeros at the padded positions, whose values mean nothing."""
    outputs = {"logits": _masked(logits, text.mask[:, -logits.shape[1] :])}
    if encoded is None:
        return outputs
    return {"last_hidden_state": _masked(encoded, text.encoder.get("attention_mask"))} | outputs


def _masked(values: Array, mask: Array | None) -> Array:
    return values if mask is None or mask.all() else np.where(mask[..., None], values, values.dtype.type(0))


def recording(parts: Mapping[str, Part], runs: dict[str, list[tuple[Values, Values]]]) -> dict[str, Part]:
    """The same parts, which add the inputs and the outputs of each of their runs to `runs`."""

    def run(name: str, feeds: Values) -> Values:
        runs.setdefault(name, []).append((feeds, outputs := parts[name].run(feeds)))
        return outputs

    return {name: Part(part.inputs, partial(run, name)) for name, part in parts.items()}
