"""Chooses sizes for the dynamic dimensions of a model's inputs."""

import ast
import math
import operator
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from itertools import product
from typing import TypeAlias

from modelmake.runtime.model import dimension_name
from modelmake.stages.onnx.slots import Dimension
from modelmake.stages.verify.subject import Interface

Sizes: TypeAlias = dict[str, int]
Shapes: TypeAlias = dict[str, tuple[int, ...]]

_OPERATORS: dict[type, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
}
# For a dimension with no example: what strides, patches and fixed position tables commonly need.
_COMMON_SIZES = (64, 224, 256, 3, 1, 2, 4, 16, 28, 128, 384, 512, 640)
# Attention costs the square of a length, so a bound beyond this is not tried.
_HIGHEST_BOUND = 1024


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
        plain = {name: 7 for name in self._places if name.isidentifier()}
        self.names = [name for name in self._places if name in plain or _evaluate(name, plain) is None]

    def shapes(self, sizes: Sizes) -> Shapes:
        def resolve(size: int | str) -> int:
            if isinstance(size, int):
                return size
            return sizes[size] if size in sizes else max(_evaluate(size, sizes) or 0, 0)

        return {name: tuple(map(resolve, shape)) for name, shape in self._shapes.items()}

    def elements(self, sizes: Sizes) -> int:
        return sum(math.prod(shape) for shape in self.shapes(sizes).values())

    def measure(self, shapes: Shapes) -> Sizes:
        """The sizes that arrays of these shapes give to the dimensions."""
        return {
            name: shapes[tensor][axis]
            for name in self.names
            for tensor, axis in reversed(self._places[name])
            if axis < len(shapes.get(tensor, ()))
        }

    def examples(self) -> Iterator[Sizes]:
        """The example sizes, and then other guesses for the dimensions that have no example."""
        yield {name: self._example(name, 2, None) for name in self.names}
        for inner, batch in product((None, *_COMMON_SIZES), (2, 1)):
            yield {name: self._example(name, batch, inner) for name in self.names}
        for size in (3, 4, 8):
            yield {name: self._example(name, size, size) for name in self.names}

    def unbatched(self, base: Sizes) -> Sizes:
        """With the leading dimensions as small as they may be."""
        leading = [name for name in base if any(axis == 0 for _, axis in self._places[name])]
        return base | {name: self.bounded(name, 1) for name in leading}

    def all_changed(self, base: Sizes) -> Sizes:
        """Each dimension a little off its size in `base`, and no two alike."""
        sizes: Sizes = {}
        for name, size in base.items():
            near = [size + step for step in (*range(1, 2 * len(base) + 4, 2), -1, -2, -3)]
            taken = {*base.values(), *sizes.values(), 0, 1}
            allowed = [other for other in near if self.allows(name, other)]
            sizes[name] = next((other for other in allowed if other not in taken), (*allowed, size)[0])
        return sizes

    def changed(self, name: str, base: Sizes) -> Iterator[Sizes]:
        """Ever likelier ways to change one dimension, for a source that refused `all_changed`."""
        size = base[name]
        steps = [size + step for step in (1, 2, 4, 8, 14, 16, 32) if step < size or step == 1]
        for other in (*steps, 2 * size, 3 * size, 4 * size, size // 2):
            if other > 1:
                yield from self.resized(name, other, base)

    def smallest(self, name: str, base: Sizes) -> Iterator[Sizes]:
        return self.resized(name, max(1, self._declared(name).low or 1), base)

    def edges(self, name: str, base: Sizes) -> Iterator[Iterator[Sizes]]:
        """Sizes where the trace saw that a branch would go the other way. Each comes with fallbacks."""
        return (self.resized(name, size, base) for size in self._declared(name).edges)

    def further(self, name: str, base: Sizes) -> Iterator[Iterator[Sizes]]:
        """Sizes far from `base`, where a branch on a size may go the other way. Each comes with fallbacks."""
        size, high = base[name], self._declared(name).high
        large = [other for other in (67, 64, 19, 16, 9, 8) if other > size + 1] or [2 * size + 1, 2 * size]
        bound = [high] if high and high <= _HIGHEST_BOUND else []
        for choices in (large, [2 * size], [size // 2], bound):
            yield (sizes for other in choices for sizes in self.resized(name, other, base))

    def resized(self, name: str, size: int, base: Sizes) -> Iterator[Sizes]:
        """`base` with one dimension changed; then with those too that may have to equal it."""
        axes = {axis for _, axis in self._places[name]}
        equal = [other for other in base if base[other] == base[name]]
        aligned = [other for other in equal if axes & {axis for _, axis in self._places[other]}]
        for group in ([name], aligned, equal):
            if size != base[name] and all(self.allows(other, size) for other in group):
                yield base | dict.fromkeys(group, size)

    def allows(self, name: str, size: int) -> bool:
        return size > 0 and self.bounded(name, size) == size

    def _declared(self, name: str) -> Dimension:
        return self._interface.dimensions.get(name, Dimension())

    def bounded(self, name: str, size: int) -> int:
        declared = self._declared(name)
        return max(declared.low or 0, size if declared.high is None else min(size, declared.high))

    def _example(self, name: str, batch: int, inner: int | None) -> int:
        """Without an example, the size follows the axis, so that inputs which go together agree."""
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


def _evaluate(text: str, sizes: Mapping[str, int]) -> int | None:
    """The value of a dimension that is named by a formula, such as "past + 1"."""

    def value(node: ast.expr) -> int:
        if isinstance(node, ast.BinOp):
            return _OPERATORS[type(node.op)](value(node.left), value(node.right))
        if isinstance(node, ast.Constant) and isinstance(node.value, int):
            return node.value
        return sizes[ast.unparse(node)]

    with suppress(SyntaxError, KeyError, ValueError, ZeroDivisionError):
        tree = ast.parse(text, mode="eval").body
        return value(tree) if isinstance(tree, ast.BinOp) else None
    return None
