"""Chooses the sequences that a decoder is checked and calibrated on, and the steps in which it gets them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice, repeat

import numpy as np
import onnx

from modelmake.core.base.errors import StageError
from modelmake.runtime.decoding import ENCODER, Decoding, Part, is_cache
from modelmake.runtime.errors import InputError
from modelmake.runtime.tensors import Array, TensorSpec, Values
from modelmake.stages.onnx.generative import FIRST_TOKEN, LAST_TOKEN, WINDOW
from modelmake.stages.onnx.slots import Dimension
from modelmake.stages.samples import stored_samples
from modelmake.stages.verify.feeds import Samples, resized
from modelmake.stages.verify.interface import Interface

_LONGEST_STEP = 256
_LAST_STEPS = (1, 3)
_GENERATED = 24
_ENCODED = 9
_FEWEST_TOKENS = 8
# The operations that the optional long sequence may take, and those that a required one may.
_CHEAP, _AFFORDABLE = 5e10, 4e12
_LONG = 40, 1024


@dataclass(frozen=True)
class Text:
    """A batch of token sequences for a decoder, with the inputs of its encoder if it has one."""

    label: str
    ids: Array
    mask: Array
    steps: Sequence[int]
    """How many tokens each run of the decoder takes."""
    encoder: Values

    def feeds(self) -> dict[str, Array]:
        """The text as arrays, for a judge to vary and for a rejected artifact's folder."""
        side = "decoder_" if self.encoder else ""
        own = {
            f"{side}input_ids": self.ids,
            f"{side}attention_mask": self.mask,
            "steps": np.array(self.steps),
        }
        return {**self.encoder, **own}

    @classmethod
    def of(cls, feeds: Values) -> "Text":
        encoder = dict(feeds)
        side = "decoder_" if "decoder_input_ids" in feeds else ""
        ids, mask, steps = (encoder.pop(n) for n in (f"{side}input_ids", f"{side}attention_mask", "steps"))
        return cls("", ids, mask, steps.tolist(), encoder)


class Texts:
    """The texts for a `model` whose parts have these `interfaces`. They stay within its shapes and ranges."""

    def __init__(
        self, model: onnx.ModelProto, interfaces: Mapping[str, Interface], vocabulary: int | None = None
    ) -> None:
        self._encoder, self._decoder = interfaces.get(ENCODER), list(interfaces.values())[-1]
        self._metadata = {entry.key: entry.value for entry in model.metadata_props}
        self._vocabulary = vocabulary or self._decoder.index_limits.get("input_ids", _FEWEST_TOKENS)
        self._ids = next(spec for spec in self._decoder.inputs if spec.name == "input_ids")
        self._cache = next((spec for spec in self._decoder.inputs if is_cache(spec.name)), None)
        self._takes_padding = any(spec.name == "attention_mask" for spec in self._decoder.inputs)
        past = _dimension(self._decoder, self._cache, 2).high if self._cache else None
        self._most = (past and past + 1) if self._cache else _dimension(self._decoder, self._ids, 1).high
        self._cost = max(sum(interface.weight_bytes for interface in interfaces.values()) / 2, 1)
        step = _dimension(self._decoder, self._ids, 1).high
        self._longest_prompt = step or np.inf
        self.fit_one_step = step is None or step >= (self._most or np.inf)
        """Whether the decoder would also take each text whole."""
        self.too_costly: list[int] = []
        """The lengths at which the model may take another branch, and that are too costly to run."""

    def shortest(self) -> Text:
        """The shortest text that takes every path through a decoder: padding, and tokens after a past."""
        return self._seeded("rows with padding", 2, [4, 2], is_padded=True)

    def unpadded(self) -> Text:
        """A short text, all of whose positions have a meaning."""
        return self._seeded("two rows", 2, [5, *_LAST_STEPS])

    def seeded(self, *, with_long: bool) -> Iterator[Text]:
        # These come first, since a model may drop its path for long texts for good once it gets a short one.
        for rows, steps, encoded in self._branches():
            yield from self._required("at a branch on a size", rows, steps, encoded)
        yield self._seeded("one row", 1, [5, *_LAST_STEPS])
        yield self._seeded("rows with padding", 3, [7, *_LAST_STEPS], is_padded=True)
        yield self._seeded("from a single token", 2, [1, 1], encoder_length=1)
        window = int(self._metadata.get(WINDOW, 0))
        if window and window < sum(steps := self._reaching(window + 16)):
            yield from self._required(
                "past the attention window", 1 + (window < _LONGEST_STEP), steps, _ENCODED
            )
        if with_long:
            length = int(np.clip(_CHEAP / self._cost, *_LONG))
            yield self._seeded("a long row", 1, self._reaching(length), encoder_length=length)

    def real(self, samples: Samples, parts: Mapping[str, Part]) -> Iterator[Text]:
        """The samples. An encoder-decoder's are followed by what `parts` generate for them."""
        for label, arrays in stored_samples(samples.store, samples.bundle):
            try:
                text = self._real(label, arrays, parts)
            except InputError as error:
                raise StageError(f"the sample {label} does not fit the model: {error}") from error
            yield text

    def _real(self, label: str, arrays: Mapping[str, Array], parts: Mapping[str, Part]) -> Text:
        first = self._encoder.inputs[0] if self._encoder else self._ids
        if first.name not in arrays:
            raise InputError(
                f'it has no array "{first.name}", only {", ".join(arrays)}.\n'
                "Name each array as the input that it is for."
            )
        given = first.cast(arrays[first.name])
        if given.ndim != len(first.shape or ()) or not given.size:
            raise first.misfit(given)
        mask = arrays.get("attention_mask", np.ones(given.shape[:2], np.int64))[:, -given.shape[1] :]
        if first.name == "input_ids":
            if mask.shape != given.shape or not mask.any(-1).all():
                raise InputError("its attention_mask must have the shape of input_ids, and a 1 in each row.")
            given, mask = given[:, mask.any(0)], mask[:, mask.any(0)]
        rows = _size(self._decoder, self._ids, 0, len(given))
        if not self._encoder:
            steps = self._fitted(_steps(min(given.shape[1], self._most or given.shape[1])))
            return Text(label, _padded(given, rows, sum(steps)), _padded(mask, rows, sum(steps)), steps, {})
        length = _size(self._encoder, first, 1, given.shape[1])
        if first.name != "input_ids" and not first.fits((rows, *given.shape[1:])):
            raise first.misfit(given)
        known = {first.name: _padded(given, rows, length), "attention_mask": _padded(mask, rows, length)}
        encoder = {spec.name: known[spec.name].astype(spec.dtype) for spec in self._encoder.inputs}
        ids = arrays.get("decoder_input_ids")
        if ids is None:
            ids = np.concatenate(list(islice(self._greedy(parts, encoder, rows), _GENERATED)), 1)
        steps = self._fitted([1, *_steps(ids.shape[1] - 1)])
        ids = resized(ids, (rows, sum(steps)))
        return Text(label, ids, np.ones_like(ids), steps, encoder)

    def _greedy(self, parts: Mapping[str, Part], encoder: Values, rows: int) -> Iterator[Array]:
        decoding, ids = Decoding(parts, encoder), np.full((rows, 1), int(self._metadata.get(FIRST_TOKEN, 0)))
        for _ in range(self._most or _GENERATED):
            yield ids
            ids = decoding.step(ids).argmax(-1)
            if (ids == int(self._metadata.get(LAST_TOKEN, -1))).all():
                return

    def _branches(self) -> Iterator[tuple[int, list[int], int]]:
        """The rows, the steps and the encoder's length at which the trace saw a branch go the other way."""
        if not self._cache:
            return
        axes = (self._ids, 0), (self._cache, 2), (self._ids, 1)
        edges = [_dimension(self._decoder, *axis).edges for axis in axes]
        encoded = self._encoder and _dimension(self._encoder, self._encoder.inputs[0], 1).edges
        points = dict.fromkeys(zip(encoded or repeat(_ENCODED), *edges, strict=False))
        for encoder_length, rows, past, length in sorted(points, reverse=True):
            yield rows, [*_pieces(past), length], encoder_length

    def _required(self, what: str, rows: int, steps: Sequence[int], encoded: int) -> Iterator[Text]:
        if (length := max(sum(steps), encoded)) * rows * self._cost <= _AFFORDABLE:
            yield self._seeded(what, rows, steps, is_padded=True, encoder_length=encoded)
        else:
            self.too_costly.append(length)

    def _reaching(self, length: int) -> list[int]:
        """Steps to `length`, or as near as the ranges allow. A prompt may be longer than the longest past."""
        stepped, whole = (int(min(length, most)) for most in (self._most or np.inf, self._longest_prompt))
        return [whole] if whole > stepped else _steps(stepped)

    def _seeded(
        self,
        what: str,
        rows: int,
        steps: Sequence[int],
        *,
        is_padded: bool = False,
        encoder_length: int = _ENCODED,
    ) -> Text:
        rows, steps = _size(self._decoder, self._ids, 0, rows), self._fitted(steps)
        rng = np.random.default_rng([rows, *steps])
        ids = self._tokens(rng, self._decoder, (rows, sum(steps)))
        # Each row has more padding than the one before it, but for a single row all the same some.
        padding = (np.arange(rows) + (rows == 1))[:, None] * 2 * is_padded
        mask = np.ones_like(ids)
        if self._takes_padding:
            mask = (np.arange(ids.shape[1]) >= np.minimum(padding, steps[0] - 1)).astype(np.int64)
        if self._encoder is None:
            return Text(f"seeded: {what}", ids, mask, steps, {})
        encoder: dict[str, Array] = {}
        for spec in self._encoder.inputs:
            axes = range(1, len(spec.shape or ()))
            shape = (rows, *(_size(self._encoder, spec, axis, encoder_length) for axis in axes))
            if spec.name == "input_ids":
                values = self._tokens(rng, self._encoder, shape)
            elif spec.name == "attention_mask":
                values = np.arange(shape[1]) < np.maximum(shape[1] - padding, 1)
            else:
                values = rng.standard_normal(shape) / 2
            encoder[spec.name] = values.astype(spec.dtype)
        return Text(f"seeded: {what}", ids, mask, steps, encoder)

    def _tokens(self, rng: np.random.Generator, interface: Interface, shape: tuple[int, ...]) -> Array:
        """Tokens from the middle of the vocabulary. Those at its ends may stand for padding or an image."""
        count = min(interface.index_limits.get("input_ids", self._vocabulary), self._vocabulary)
        return rng.integers(count // 4, count - count // 4, shape)

    def _fitted(self, steps: Sequence[int]) -> list[int]:
        """Steps of lengths that the decoder takes, over about as many tokens in all."""
        total = min(sum(steps), self._most or sum(steps))
        if not self._cache or (len(steps) == 1 and steps[0] <= self._longest_prompt):
            return [_size(self._decoder, self._ids, 1, sum(steps))]
        fitted: list[int] = []
        for wanted in steps:
            end = min(sum(fitted) + wanted, total)
            while sum(fitted) < end:
                fitted.append(_size(self._decoder, self._ids, 1, end - sum(fitted)))
        return fitted if sum(fitted) <= (self._most or np.inf) else fitted[:-1] or fitted


def lack_cache(samples: Samples, inputs: Sequence[TensorSpec]) -> bool:
    """Whether a model takes a cache, and the samples hold only what comes before there is one."""
    takes_cache = any(is_cache(spec.name.rpartition("/")[2]) for spec in inputs)
    return takes_cache and not any(is_cache(name.partition("/")[2]) for name in samples.bundle.files)


def _padded(array: Array, rows: int, length: int) -> Array:
    """Cut or repeat the rows, and cut or pad the positions."""
    kept = array[:, :length]
    kept = resized(kept, (rows, *kept.shape[1:]))
    return np.pad(kept, [(0, 0), (0, length - kept.shape[1]), *[(0, 0)] * (array.ndim - 2)])


def _steps(length: int) -> list[int]:
    """A prompt, and then the last few tokens one or several at a time."""
    return [*_pieces(length - sum(_LAST_STEPS)), *_LAST_STEPS] if length > sum(_LAST_STEPS) else [1] * length


def _pieces(length: int) -> list[int]:
    return [min(_LONGEST_STEP, length - start) for start in range(0, length, _LONGEST_STEP)]


def _dimension(interface: Interface, spec: TensorSpec, axis: int) -> Dimension:
    size = (spec.shape or ())[axis]
    if isinstance(size, int):
        return Dimension(size, size, size)
    return interface.dimensions.get(spec.dimension_names()[axis], Dimension())


def _size(interface: Interface, spec: TensorSpec, axis: int, wanted: int) -> int:
    """The size nearest to `wanted` that an axis may have."""
    dimension = _dimension(interface, spec, axis)
    return max(min(wanted, dimension.high or wanted), dimension.low or 1)
