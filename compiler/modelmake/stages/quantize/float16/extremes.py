"""Follows constants that lie outside float16's range to the values that take them on.

Samples do not show these: an epsilon counts only in a row of zeros, and a mask's fill only with padding.
"""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
from onnx import NodeProto, numpy_helper

from modelmake.stages.onnx.scopes import subgraphs
from modelmake.stages.quantize.float16.flow import MOVING, Flow
from modelmake.stages.quantize.float16.limits import HIGH, LARGEST, SMALLEST
from modelmake.stages.quantize.float16.magnitudes import Magnitude

KEEPING_SCALE = MOVING | {
    *("Add", "Sub", "Sum", "Mean", "Neg", "Abs", "Max", "Min", "Clip", "Cast", "CastLike", "CumSum"),
    *("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceL1", "AveragePool", "GlobalAveragePool"),
}
"""A very small or very large operand can come out of these about as it went in."""

# An exponential leaves any fixed headroom behind, so its operand is given room of its own.
_EXPONENT_HEADROOM = 2


class Span(NamedTuple):
    """The magnitudes of a constant's elements, other than zero. Both are zero if all are."""

    smallest: float
    largest: float


class Extremes:
    """The values that constants can make too `large` or too `small` for float16."""

    def __init__(self, flow: Flow, seen: Mapping[str, Magnitude]) -> None:
        self.spans = {name: _span(flow.array(name)) for name in flow.constants if flow.is_float32(name)}
        self.large: set[str] = set()
        self.small: set[str] = set()
        self._flow, self._seen = flow, seen
        self._sizes: dict[str, set[float]] = {}
        for name, span in self.spans.items():
            if span.largest > LARGEST or math.prod(flow.constants[name].dims) == 1 or span.largest < SMALLEST:
                self._add_size(name, span.largest)
            elif span.largest > HIGH and flow.array(name).min() < -HIGH:
                self._add_size(name, span.largest)  # A mask that is stored whole.
        for node in flow.model.graph.node:
            self._follow(node)

    def scalar(self, name: str) -> float | None:
        """The value of a constant of one element."""
        tensor = self._flow.constants.get(name)
        return float(self._flow.array(name).item()) if tensor and math.prod(tensor.dims) == 1 else None

    def _add_size(self, name: str, size: float) -> None:
        if (size > HIGH or 0 < size < SMALLEST) and self._flow.is_float32(name):
            (self.large if size > HIGH else self.small).add(name)
            sizes = self._sizes.get(name, set()) | {size}
            self._sizes[name] = {min(sizes), max(sizes)}

    def _pass(self, source: str, target: str) -> None:
        for size in self._sizes.get(source, ()):
            self._add_size(target, size)

    def _follow(self, node: NodeProto) -> None:
        for body in subgraphs(node):
            # Loop and Scan have further values in front.
            for source, value in zip(reversed(node.input), reversed(body.input), strict=False):
                self._pass(source, value.name)
            for inner in body.node:
                self._follow(inner)
            for value, target in zip(reversed(body.output), reversed(node.output), strict=False):
                self._pass(value.name, target)
        for size in list(self._results(node)):
            for name in node.output:
                self._add_size(name, size)

    def _results(self, node: NodeProto) -> Iterator[float]:
        if node.op_type == "ConstantOfShape" and node.attribute:
            yield _span(numpy_helper.to_array(node.attribute[0].t)).largest
        if node.op_type == "Exp" and (seen := self._seen.get(node.output[0])) and seen.largest > 1:
            yield seen.largest**_EXPONENT_HEADROOM
        for position, name in enumerate(node.input):
            for size in self._sizes.get(name, ()):
                with np.errstate(all="ignore"):
                    yield float(self._result(node, position, np.float64(size)))

    def _result(self, node: NodeProto, position: int, size: np.float64) -> float | np.float64:
        """The magnitude of a node's result for an operand of this magnitude, or 0 if it leaves no trace."""
        operator, name = node.op_type, node.input[position]
        if operator in ("Clip", "Max", "Min") and (bound := self.scalar(name)) is not None:
            # A bound far outside the values, as in Clip(x, 0, 3e38), is never met.
            is_lower = operator == "Max" or (operator == "Clip" and position == 1)
            return size if (bound > 0) == is_lower else 0
        if operator in KEEPING_SCALE:
            return size
        if operator in ("Sqrt", "Reciprocal"):
            return size ** (0.5 if operator == "Sqrt" else -1)
        if operator not in ("Mul", "Div", "Pow"):
            return 0
        other = self.scalar(node.input[1 - position])
        if operator == "Pow":
            return size**other if position == 0 and other is not None else 0
        if operator == "Div" and position == 1:
            return abs(other or 0) / size
        if other is not None:
            return size * abs(other) if operator == "Mul" else size / abs(other)
        # (1 - mask) * fill is all zeros on samples with no padding. Any other product has been measured.
        seen = self._seen.get(node.output[0])
        stays = seen.largest == 0 if seen else name in self.spans
        return size if stays else 0


def _span(array: np.ndarray) -> Span:
    sizes = np.abs(array)
    present = sizes > 0
    largest = float(np.max(sizes, where=present, initial=0))
    return Span(float(np.min(sizes, where=present, initial=largest)), largest)
