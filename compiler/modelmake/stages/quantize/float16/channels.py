"""Finds the values in which one channel is far smaller than the others, and still counts."""

from collections.abc import Iterator

import numpy as np

from modelmake.runtime.tensors import Array, Values
from modelmake.stages.quantize.float16.extremes import KEEPING_SCALE, Extremes
from modelmake.stages.quantize.float16.flow import Flow
from modelmake.stages.quantize.float16.limits import HIGH, LOW, SMALLEST

_CHANNEL_BY_CHANNEL = KEEPING_SCALE | {"Mul", "Div", "Relu"}
_UNEVEN = 1000


class OutputChannels:
    """The largest magnitude of each channel of each output, with channels first or last."""

    def __init__(self, flow: Flow) -> None:
        self._shapes = {
            name: flow.shapes.get(name) for name in flow.floats([v.name for v in flow.model.graph.output])
        }
        self._peaks: dict[tuple[str, int, int], Array] = {}
        self._counts: dict[tuple[str, int, int], int] = {}

    def note(self, results: Values) -> None:
        for name, shape in self._shapes.items():
            array = results[name]
            if not shape or array.ndim != len(shape) or not array.size:
                continue
            for axis in {min(1, array.ndim - 1), array.ndim - 1}:
                if shape[axis] == (size := array.shape[axis]):
                    key, rows = (name, axis, size), np.moveaxis(array, axis, -1).reshape(-1, size)
                    self._peaks[key] = np.fmax(self._peaks.get(key, 0), np.abs(rows).max(0))
                    self._counts[key] = self._counts.get(key, 0) + len(rows)

    def vanishing(self) -> set[str]:
        """The outputs in which only some channels are always tiny. One element may be so by chance."""
        return {
            key[0]
            for key, peaks in self._peaks.items()
            if self._counts[key] > 1 and peaks.max() >= LOW and ((peaks > 0) & (peaks < SMALLEST)).any()
        }


def scaled_up(flow: Flow, extremes: Extremes) -> Iterator[str]:
    """The values that a constant makes far larger in some channel, as when features are standardized."""
    for node in flow.nodes:
        for position, name in enumerate(node.input[:2]):
            if name not in extremes.spans:
                continue
            span = extremes.spans[name]
            multiplies = node.op_type in ("Mul", "MatMul", "Gemm") and span.largest > HIGH
            divides = node.op_type == "Div" and position == 1 and 0 < span.smallest < 1 / HIGH
            if (multiplies or divides) and _is_uneven(flow.array(name)):
                yield node.input[1 - position]


def _is_uneven(constant: Array) -> bool:
    """Whether a constant's channels differ in scale.

    If not, a tiny operand is tiny as a whole, which is measured.
    """
    sizes = np.abs(constant)
    along = (np.moveaxis(sizes, axis, 0).reshape(size, -1).max(1) for axis, size in enumerate(sizes.shape))
    return any(((peaks > 0) & (peaks * _UNEVEN < peaks.max())).any() for peaks in along)


def small_channel_path(flow: Flow, name: str) -> Iterator[str]:
    """A value, and those before it that have its small channel too. It stops where two paths meet."""
    yield name
    while (producer := flow.producers.get(name)) and producer.op_type in _CHANNEL_BY_CHANNEL:
        operands = [operand for operand in flow.floats(producer.input) if operand not in flow.constants]
        if len(operands) != 1:
            return
        yield (name := operands[0])
