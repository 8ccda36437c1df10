"""`Origin`: which of a checkpoint's values a tensor holds, after it was copied, cast, split or joined."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch

# Enough for two tensors of each of a thousand experts. Every view of a value goes through all its spans.
_MOST_SPANS = 2048


class Span(NamedTuple):
    """A run of the elements of a checkpoint's tensor, which has `total` of them."""

    tensor: str
    start: int
    stop: int
    total: int

    @property
    def length(self) -> int:
        return self.stop - self.start


class Layout(NamedTuple):
    """How a value lies in its storage."""

    dtype: torch.dtype
    offset: int
    order: object
    """The number of elements if they are contiguous, or else the shape and the strides."""
    is_conj: bool
    is_neg: bool

    @classmethod
    def of(cls, tensor: torch.Tensor) -> "Layout":
        order = tensor.numel() if tensor.is_contiguous() else (tensor.shape, tensor.stride())
        return cls(tensor.dtype, int(tensor.storage_offset()), order, tensor.is_conj(), tensor.is_neg())


@dataclass(frozen=True)
class Origin:
    """A value that is `spans` laid end to end, and cast from the first of `dtypes` to each of the others."""

    spans: tuple[Span, ...]
    dtypes: tuple[str, ...]
    layout: Layout

    @property
    def tensors(self) -> list[str]:
        return list(dict.fromkeys(span.tensor for span in self.spans))

    @property
    def is_one_tensor(self) -> bool:
        return [span.length for span in self.spans] == [self.spans[0].total]

    def entry(self) -> dict[str, Any]:
        """The value as a table of slots describes it."""
        casts = list(self.dtypes[1:])
        if self.is_one_tensor:
            return {"tensor": self.spans[0].tensor, "casts": casts}
        return {"spans": [list(span) for span in self.spans], "casts": casts}

    def of_view(self, view: torch.Tensor) -> "Origin | None":
        """The origin of a tensor in the same storage, if that is this value or a contiguous run of it."""
        own, layout = self.layout, Layout.of(view)
        if layout == own:
            return self
        if not (isinstance(own.order, int) and isinstance(layout.order, int)):
            return None
        start = layout.offset - own.offset
        stop = start + layout.order
        if layout._replace(offset=own.offset, order=own.order) != own or not 0 <= start < stop <= own.order:
            return None
        return replace(self, spans=tuple(_between(self.spans, start, stop)), layout=layout)


def joined(origins: Sequence[Origin], result: torch.Tensor, axis: int) -> Origin | None:
    """The origin of what `cat` or `stack` made along `axis`, if that needs no cast and cuts no span.

    A join along the columns of two matrices cuts them, and would take a span for each row.
    """
    rows, first = math.prod(result.shape[:axis]), origins[0]
    if not 0 < rows <= sum(len(origin.spans) for origin in origins) <= _MOST_SPANS:
        return None
    if any((o.dtypes, o.layout.dtype) != (first.dtypes, result.dtype) for o in origins):
        return None
    columns = []
    for origin in origins:
        count, rest = divmod(len(origin.spans), rows)
        column = [origin.spans[row * count : (row + 1) * count] for row in range(rows)]
        lengths = {sum(span.length for span in spans) for spans in column}
        if rest or len(lengths) > 1 or 0 in lengths:
            return None
        columns.append(column)
    spans = tuple(span for row in zip(*columns, strict=True) for spans in row for span in spans)
    return Origin(spans, first.dtypes, Layout.of(result))


def held_in_part(origins: Iterable[Origin]) -> set[str]:
    """The tensors of which `origins` have some elements, but not all."""
    reached: dict[tuple[str, int], int] = defaultdict(int)
    for name, start, stop, total in sorted({span for origin in origins for span in origin.spans}):
        if start <= reached[name, total]:
            reached[name, total] = max(reached[name, total], stop)
    return {name for (name, total), stop in reached.items() if stop < total}


def _between(spans: Iterable[Span], start: int, stop: int) -> Iterator[Span]:
    """The elements from `start` to `stop` of spans that are laid end to end."""
    for span in spans:
        if start < span.length and stop > 0:
            yield span._replace(start=span.start + max(start, 0), stop=span.start + min(stop, span.length))
        start, stop = start - span.length, stop - span.length
