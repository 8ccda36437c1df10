"""Chooses sizes for the dynamic dimensions of a model's inputs."""

import math
from collections.abc import Iterator, Mapping
from itertools import product
from typing import TypeAlias

from modelmake.runtime.tensors import dimension_name
from modelmake.stage_args.dimensions import Relations, names_of
from modelmake.stages.onnx.shapes import traced_names
from modelmake.stages.onnx.slots import Dimension
from modelmake.stages.verify.formulas import Formula, parse
from modelmake.stages.verify.interface import Interface, Shapes
from modelmake.stages.verify.solver import LARGEST_SIZE, Box

Sizes: TypeAlias = dict[str, int]

# For a dimension with no example: what strides, patches and fixed position tables commonly need.
_COMMON_SIZES = (64, 224, 256, 3, 1, 2, 4, 16, 28, 128, 384, 512, 640)
# For a source that refuses a bound: what strides and patches commonly need a size to be a multiple of.
MULTIPLES = (1, 2, 8, 14, 32)


class Dimensions:
    """The free dimensions of an interface. An unnamed one is called "<input>[<axis>]"."""

    def __init__(self, interface: Interface) -> None:
        self._interface = interface
        self._shapes = {
            spec.name: [
                dimension_name(spec.name, axis) if size in (None, "?") else size or 0
                for axis, size in enumerate((None, None) if spec.shape is None else spec.shape)
            ]
            for spec in interface.inputs
        }
        self._places: dict[str, list[tuple[str, int]]] = {}
        for name, shape in self._shapes.items():
            for axis, size in enumerate(shape):
                if isinstance(size, str):
                    self._places.setdefault(size, []).append((name, axis))
        self._relations = Relations(self._shapes, interface.dimensions)
        self._traced = Relations(self._shapes, traced_names(interface.dimensions))
        self._hidden = [name for name in self._relations.names if name not in self._places]
        """The names that occur only in formulas, as "h" may in "32*h"."""
        for formula in self._relations.formulas:
            for name in names_of(formula):
                if name in self._hidden:
                    self._places.setdefault(name, []).extend(self._places[formula])
        plain = {name: 7 for name in self._places if name.isidentifier()}
        self.names = [name for name in self._places if name in plain or evaluate(name, plain) is None]

    def shapes(self, sizes: Sizes) -> Shapes:
        def resolve(size: int | str) -> int:
            if isinstance(size, int):
                return size
            return sizes[size] if size in sizes else max(evaluate(size, sizes) or 0, 0)

        return {name: tuple(map(resolve, shape)) for name, shape in self._shapes.items()}

    def formulas(self) -> dict[str, list[Formula]]:
        """The shapes of the inputs of known rank, in terms of the free dimensions."""
        names = {name: name for name in self.names}

        def resolve(size: int | str) -> Formula:
            return size if isinstance(size, int) or size in names else parse(size, names) or 0

        ranked = (spec.name for spec in self._interface.inputs if spec.shape is not None)
        return {name: [resolve(size) for size in self._shapes[name]] for name in ranked}

    def ranges(self) -> Box:
        """The lowest and the highest size of each dimension. 0 is allowed only where it is declared."""
        return {
            name: (0 if self.allows(name, 0) else self.bounded(name, 1), self.bounded(name, LARGEST_SIZE))
            for name in self.names
        }

    def elements(self, sizes: Sizes) -> int:
        return sum(math.prod(shape) for shape in self.shapes(sizes).values())

    def measure(self, shapes: Shapes) -> Sizes:
        """The sizes that arrays of these shapes give to the dimensions."""
        return {
            name: shapes[tensor][axis]
            for name in self.names
            for tensor, axis in reversed(self._places[name])
            if axis < len(shapes.get(tensor, ())) and name not in self._hidden
        } | self._relations.measure(shapes)

    def fault(self, shapes: Shapes) -> str | None:
        """A sentence on the first relation that arrays of these shapes break."""
        return self._traced.fault(shapes)

    def nearest(self, shapes: Shapes) -> Shapes:
        """The shapes that the model takes in place of `shapes`, which have the declared ranks."""
        sizes = {name: self.bounded(name, size) for name, size in self.measure(shapes).items()}

        def resolve(dim: int | str, size: int) -> int:
            return dim if isinstance(dim, int) else self.bounded(dim, size)

        near = {name: list(map(resolve, self._shapes[name], shape)) for name, shape in shapes.items()}
        is_changed = any(near[name] != list(shape) for name, shape in shapes.items())
        for formula in self._relations.formulas:
            names = set(names_of(formula))
            # A sum is left as it is if nothing else changes, so that a wrong one is reported.
            if names <= sizes.keys() and (is_changed or not names.isdisjoint(self._hidden)):
                for tensor, axis in self._places[formula]:
                    if tensor in near:
                        near[tensor][axis] = evaluate(formula, sizes) or 0
        return {name: tuple(shape) for name, shape in near.items()}

    def examples(self) -> Iterator[Sizes]:
        """The example sizes, and then other guesses for the dimensions that have no example."""
        yield {name: self._example(name, 2, None) for name in self.names}
        for inner, batch in product((None, *_COMMON_SIZES), (2, 1)):
            yield {name: self._example(name, batch, inner) for name in self.names}
        for size in (3, 4, 8):
            yield {name: self._example(name, size, size) for name in self.names}

    def unbatched(self, base: Sizes) -> Sizes:
        """The sizes of `base`, with the batch dimensions as small as they may be."""
        return self.batched(base, 1)

    def batched(self, base: Sizes, rows: int) -> Sizes:
        """The sizes of `base`, with the batch dimensions as near to `rows` as they may be."""
        leading = [name for name in base if any(axis == 0 for _, axis in self._places[name])]
        return base | {name: self.bounded(name, rows) for name in leading}

    def all_changed(self, base: Sizes) -> Sizes:
        """Sizes near those of `base`, with every dimension changed and no two equal."""
        sizes: Sizes = {}
        for name, size in base.items():
            near = [size + step for step in (*range(1, 2 * len(base) + 4, 2), -1, -2, -3) if size + step > 0]
            taken = {*base.values(), *sizes.values(), 0, 1}
            allowed = [other for other in near if self.allows(name, other)]
            sizes[name] = next((other for other in allowed if other not in taken), (*allowed, size)[0])
        return sizes

    def changed(self, name: str, base: Sizes) -> Iterator[Sizes]:
        """Other sizes for one dimension, nearest first, for a source that refused `all_changed`."""
        size = base[name]
        steps = [size + step for step in (1, 2, 4, 8, 14, 16, 32) if step < size or step == 1]
        for other in (*steps, 2 * size, 3 * size, 4 * size, size // 2):
            if other > 1:
                yield from self.resized(name, other, base)

    def smallest(self, name: str, base: Sizes) -> Iterator[Sizes]:
        """The sizes of `base`, with one dimension at 1, or at its lower bound if that is higher."""
        return self.resized(name, self.bounded(name, 1), base)

    def further(self, name: str, base: Sizes) -> Iterator[Iterator[Sizes]]:
        """Sizes far from `base`, where a branch on a size may go the other way. Each comes with fallbacks."""
        size = base[name]
        large = [other for other in (67, 64, 19, 16, 9, 8) if other > size + 1] or [2 * size + 1, 2 * size]
        for choices in (large, [2 * size], [size // 2]):
            yield (sizes for other in choices if other for sizes in self.resized(name, other, base))

    def lowest(self, base: Sizes) -> Iterator[Iterator[Sizes]]:
        """All dimensions at their lowest size above 0; then those that may be 0 at 0, each and together."""
        least = {name: self.bounded(name, 1) for name in base}
        yield iter([least])
        empty = [name for name in base if self._declared(name).low == 0]
        for name in empty:
            yield self.resized(name, 0, base)
        if empty:
            yield iter([least | dict.fromkeys(empty, 0)])

    def highest(self, base: Sizes) -> Iterator[list[Sizes]]:
        """Each declared upper bound alone, and then all together. Each comes with cheaper fallbacks."""
        highs = {name: high for name in base if (high := self._declared(name).high)}
        least = {name: self.bounded(name, 1) for name in base}
        for name, high in highs.items():
            sizes = [size for step in MULTIPLES if (size := high - high % step) and self.allows(name, size)]
            yield [s for size in sizes for s in (least | {name: size}, *self.resized(name, size, base))]
        if highs:
            yield [
                rest | {name: self.bounded(name, max(high - high % step, 1)) for name, high in highs.items()}
                for step in MULTIPLES
                for rest in (base, self.unbatched(base), least)
            ]

    def edges(self, base: Sizes) -> Iterator[list[Sizes]]:
        """The sizes at which the trace saw that a branch would go the other way, each with a fallback."""
        known = {name: self._declared(name).edges for name in base}
        for index in range(max(map(len, known.values()), default=0)):
            edge = {name: self.bounded(name, at[index]) for name, at in known.items() if index < len(at)}
            moved = {name: size for name, size in edge.items() if size != self._declared(name).example}
            alone: list[Sizes] = []
            if len(moved) == 1:
                ((name, size),) = moved.items()
                alone += self.resized(name, size, base)
            yield [base | edge, *alone, self.unbatched(base | edge) | moved]

    def resized(self, name: str, size: int, base: Sizes) -> Iterator[Sizes]:
        """The sizes of `base` with one dimension changed; then also with those that may have to equal it."""
        axes = {axis for _, axis in self._places[name]}
        equal = [other for other in base if base[other] == base[name]]
        aligned = [other for other in equal if axes & {axis for _, axis in self._places[other]}]
        for group in ([name], aligned, equal):
            if all(self.allows(other, size) for other in group):
                yield base | dict.fromkeys(group, size)

    def allows(self, name: str, size: int) -> bool:
        return (size > 0 or self._declared(name).low == 0) and self.bounded(name, size) == size

    def _declared(self, name: str) -> Dimension:
        return self._interface.dimensions.get(name, Dimension())

    def bounded(self, name: str, size: int) -> int:
        declared = self._declared(name)
        return max(declared.low or 0, size if declared.high is None else min(size, declared.high))

    def _example(self, name: str, batch: int, inner: int | None) -> int:
        """A dimension's first size.

        Without a declared example it follows the axis, so that inputs which go together agree.
        """
        places = self._places[name]
        implied = (self._interface.implied_sizes.get(place) for place in places)
        if known := self._declared(name).example or next(filter(None, implied), None):
            return known
        tensor, axis = places[0]
        rank = len(self._shapes[tensor])
        if any(axis == 0 for _, axis in places):
            size = batch
        elif "channel" in name.lower():
            size = 3
        else:
            size = inner or (32 if rank >= 4 and axis >= 2 else 8)
        return self.bounded(name, size)


def evaluate(text: str, sizes: Mapping[str, int]) -> int | None:
    """The value of a dimension that is named by a formula, such as "past + 1"."""
    value = None if text.isdecimal() or text in sizes else parse(text, sizes)
    return value if isinstance(value, int) else None


def spelled(sizes: Sizes) -> str:
    return ", ".join(f"{name}={size}" for name, size in sizes.items())
