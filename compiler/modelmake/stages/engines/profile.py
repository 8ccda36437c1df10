"""The sizes that an engine is built for: the rule's `ranges`, over what its source declares."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from modelmake.core.base.errors import StageError, suggest
from modelmake.runtime.tensors import TensorSpec
from modelmake.stage_args.engines import Ranges
from modelmake.stages.onnx.shapes import sized
from modelmake.stages.onnx.slots import Dimension, dimensions_data
from modelmake.stages.verify.interface import Interface, Shapes
from modelmake.stages.verify.sizes import Dimensions

_SUGGESTED_HIGH = 8


class Profile:
    def __init__(self, source: Interface, ranges: Ranges) -> None:
        self.inputs = source.inputs
        names = Dimensions(source).names
        if stray := [name for name in ranges if name not in names]:
            known = f"The dynamic ones are: {', '.join(names)}." if names else "Its inputs have fixed shapes."
            raise StageError(
                f'ranges has "{stray[0]}", which is no dynamic dimension of the source.'
                f"{suggest(stray[0], names)}\n{known}"
            )
        self.dimensions = {
            name: _narrowed(name, source.dimensions.get(name, Dimension()), ranges.get(name))
            for name in names
        }
        self._free = Dimensions(replace(source, dimensions=self.dimensions))
        self.usual = next(self._free.examples())
        self.fixed = {name: d.high for name, d in self.dimensions.items() if d.high and d.low == d.high}

    def require_bounds(self, runtime: str) -> None:
        if unbounded := [name for name, dimension in self.dimensions.items() if dimension.high is None]:
            entries = ", ".join(f'"{name}": {self._suggested(name)}' for name in unbounded)
            quoted = " and ".join(f'"{name}"' for name in unbounded)
            raise StageError(
                f"{runtime} plans its memory ahead, so it needs the highest size of {quoted}.\n"
                f"Give the engine a range, as in ranges={{{entries}}}, or one size in place of a pair."
            )

    def _suggested(self, name: str) -> tuple[int, int]:
        low = self.dimensions[name].low or 1
        return low, max(low, self.usual[name], _SUGGESTED_HIGH)

    def shapes(self) -> tuple[Shapes, Shapes, Shapes]:
        """The lowest, usual and highest shape of each input. Without a bound, the highest is the usual."""
        lowest = {
            name: 1 if dimension.low is None else dimension.low for name, dimension in self.dimensions.items()
        }
        highest = {name: dimension.high or self.usual[name] for name, dimension in self.dimensions.items()}
        return self._free.shapes(lowest), self._free.shapes(self.usual), self._free.shapes(highest)

    def description(self, signature: Mapping[str, Any]) -> dict[str, Any]:
        """The engine's interface as the manifest gives it. `signature` is that of its source."""

        def filled(entry: Mapping[str, Any]) -> dict[str, Any]:
            names = TensorSpec.described(entry).dimension_names()
            axes = zip(names, entry["shape"] or (), strict=True)
            shape = [self.fixed.get(name) or sized(size, self.fixed, self.dimensions) for name, size in axes]
            return {**entry, "shape": None if entry["shape"] is None else shape}

        dynamic = {name: dimension for name, dimension in self.dimensions.items() if name not in self.fixed}
        sides = {side: [filled(entry) for entry in signature[side]] for side in ("inputs", "outputs")}
        return sides | dimensions_data(dynamic)


def _narrowed(name: str, declared: Dimension, asked: tuple[int, int | None, int] | None) -> Dimension:
    if asked is None:
        return declared
    low, usual, high = asked
    if low < (declared.low or 0) or high > (declared.high or high):
        raise StageError(
            f'ranges["{name}"] is from {low} to {high}, but the source holds only from {declared.low or 1}'
            f"{f' to {declared.high}' if declared.high else ''}.\nNarrow this range, or widen the source's."
        )
    example = usual or (declared.example and min(max(declared.example, low), high))
    return Dimension(example, low, high, tuple(min(max(size, low), high) for size in declared.edges))
