"""Runs two models on the same inputs, and measures how far their outputs are apart."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from modelmake.core.base.errors import StageError
from modelmake.runtime.arrays import flattened
from modelmake.runtime.decoding import PRESENT, Decoding, is_cache
from modelmake.runtime.model import decoding_parts
from modelmake.runtime.tensors import Array, Values, describe, is_float
from modelmake.stage_args.onnx import FixedShapes
from modelmake.stages.compare.tensors import largest_error
from modelmake.stages.measure.accuracy import outputs_of
from modelmake.stages.measure.examples import Example
from modelmake.stages.measure.feeds import call_of, common_feeds
from modelmake.stages.measure.loading import Loaded
from modelmake.stages.samples import Sample

_SEEDED_ROWS, _SEEDED_TOKENS = 8, 32


@dataclass
class _Distance:
    """Sums over all the runs, for one output."""

    max_error: float = 0.0
    product: float = 0.0
    squares: tuple[float, float] = (0.0, 0.0)
    equal: int = 0
    choices: int = 0

    def add(self, ours: Array, theirs: Array) -> None:
        if is_float(ours.dtype) and ours.ndim and ours.shape[-1] > 1:
            self._count(ours.argmax(-1), theirs.argmax(-1))
        elif not is_float(ours.dtype):
            self._count(ours, theirs)
        if ours.dtype.kind in "OUS":
            return
        a, b = (np.asarray(side, np.float64).ravel() for side in (ours, theirs))
        self.max_error = max(self.max_error, largest_error(a, b))
        if is_float(ours.dtype):
            finite = np.isfinite(a) & np.isfinite(b)
            a, b = a[finite], b[finite]
            self.product += float(a @ b)
            self.squares = (self.squares[0] + float(a @ a), self.squares[1] + float(b @ b))

    def described(self) -> dict[str, float | None]:
        norms = math.sqrt(self.squares[0] * self.squares[1])
        return {
            # JSON has no infinity.
            "max_error": self.max_error if math.isfinite(self.max_error) else None,
            "cosine": min(self.product / norms, 1.0) if norms else None,
            "equal_choices": self.equal / self.choices if self.choices else None,
        }

    def _count(self, ours: Array, theirs: Array) -> None:
        self.equal += int(np.sum(ours == theirs))
        self.choices += ours.size


def agreement(first: Loaded, other: Loaded, samples: Sequence[Sample], shapes: FixedShapes) -> dict[str, Any]:
    """The entries `max_error` and `agreement` of the `other` model. Raises StageError if none can be had."""
    distances: dict[str, _Distance] = {}
    floats: set[str] = set()
    for expected, actual in _runs(first, other, samples, shapes):
        theirs, ours = (flattened(values) for values in (expected, actual))
        if len(ours) == len(theirs) and ours.keys().isdisjoint(theirs):
            theirs = dict(zip(ours, theirs.values(), strict=True))
        for name in (name for name in ours if name in theirs and not name.startswith(f"{PRESENT}.")):
            if ours[name].shape != theirs[name].shape:
                raise StageError(
                    f'"{name}" is {describe(ours[name])}, and {describe(theirs[name])} in the first.'
                )
            distances.setdefault(name, _Distance()).add(ours[name], theirs[name])
            if is_float(ours[name].dtype):
                floats.add(name)
    if not distances:
        raise StageError("the two have no output in common.")
    # Another class is not an error of some size, so integers count only where there is nothing else.
    largest = max(distances[name].max_error for name in floats or distances)
    outputs = {name: each.described() for name, each in distances.items()}
    return {
        "max_error": largest if math.isfinite(largest) else None,
        "agreement": {"data": "samples" if samples else "seeded", "outputs": outputs},
    }


def _runs(
    first: Loaded, other: Loaded, samples: Sequence[Sample], shapes: FixedShapes
) -> Iterator[tuple[Values, Values]]:
    if all(len(side.model.parts) == 1 and _has_cache(side) for side in (first, other)) and not shapes:
        for ids in _texts(first, samples):
            expected, actual = (Decoding(decoding_parts(side.model), {}) for side in (first, other))
            yield {"logits": expected.step(ids)}, {"logits": actual.step(ids)}
    elif samples and len(first.model.parts) > 1:
        for _, arrays in samples:
            yield call_of(first.model, arrays)(), call_of(other.model, arrays)()
    elif samples:
        pairs = zip(*(outputs_of(side, _rows(samples)) for side in (first, other)), strict=True)
        yield from ((expected, actual) for (_, expected), (_, actual) in pairs)
    else:
        theirs, ours = common_feeds([first, other], shapes, rows=_SEEDED_ROWS)
        yield call_of(first.model, theirs)(), call_of(other.model, ours)()


def _has_cache(side: Loaded) -> bool:
    return side.model.generates and any(is_cache(spec.name) for spec in side.model.inputs)


def _texts(first: Loaded, samples: Sequence[Sample]) -> list[Array]:
    """Tokens for decoders. Seeded values in their caches would say little."""
    rows = (row.arrays["input_ids"] for row in _rows(samples) if "input_ids" in row.arrays)
    count = first.interface.index_limits.get("input_ids", 8)
    seeded = np.random.default_rng(0).integers(count // 4, count - count // 4, (1, _SEEDED_TOKENS))
    return [ids[:, : first.context or None] for ids in list(rows) or [seeded]]


def _rows(samples: Sequence[Sample]) -> Iterator[Example]:
    for label, arrays in samples:
        counts = {array.shape[:1] for array in arrays.values()}
        if len(counts) != 1 or () in counts:
            raise StageError(
                f"the arrays of {label} have no batch in common. Give --shape for seeded inputs."
            )
        for row in range(*counts.pop()):
            yield Example(f"{label}, row {row}", {name: a[row : row + 1] for name, a in arrays.items()}, None)
