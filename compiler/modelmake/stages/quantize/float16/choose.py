"""Chooses the nodes that stay in float32: those that give or read a value which float16 cannot hold.

A value's producer and all its readers are kept together, so such a value is never cast.
"""

import math
from collections.abc import Collection, Iterator, Mapping

from onnx import NodeProto

from modelmake.stages.quantize.float16.channels import scaled_up, small_channel_path
from modelmake.stages.quantize.float16.divisors import COMPARING, near_zero
from modelmake.stages.quantize.float16.extremes import Extremes
from modelmake.stages.quantize.float16.flow import Flow
from modelmake.stages.quantize.float16.limits import HIGH, LARGEST, LOW, SMALLEST
from modelmake.stages.quantize.float16.magnitudes import Magnitude
from modelmake.stages.quantize.float16.sums import sum_misfits

_TOO_LARGE = "large values"
_TOO_SMALL = "small values"
_INNER_SUM = "inner sums"
_SIZES = "arithmetic on sizes"
_UNREACHED = "not reached"

# A constant of fewer elements is not worth a risk.
_LEAST_WEIGHT = 1024
# Here each element of a constant stands alone, and is not one term of a sum.
_ELEMENTWISE = {"Mul", "Div", "Max", "Min", "Clip", "Where", *COMPARING}
# The places of biases. One that vanishes matters only if the result is as small, which is measured.
_BIASES = {"Conv": 2, "ConvTranspose": 2, "Gemm": 2, "LSTM": 3, "GRU": 3, "RNN": 3, "LayerNormalization": 2}
# Operators whose results are of ordinary size, whatever their inputs.
_BOUNDED = {"Softmax", "Sigmoid", "Tanh", "Erf", "Sin", "Cos", "Log", "LayerNormalization", "LSTM", "GRU"}


def float32_nodes(
    flow: Flow, seen: Mapping[str, Magnitude], unreached: Collection[str], vanishing: Collection[str]
) -> dict[str, str]:
    """The nodes that must stay in float32, by name, each with its reason.

    `seen` is empty if the model could not be run. `unreached` has the values of branches that no run took,
    and `vanishing` the outputs that have a tiny channel.
    """
    extremes = Extremes(flow, seen)
    wide = dict.fromkeys(_from_sizes(flow), _SIZES)
    ends = {*vanishing, *scaled_up(flow, extremes)}
    uneven = {name for end in ends for name in small_channel_path(flow, end)}
    wide |= dict.fromkeys(near_zero(flow, extremes, seen, uneven), _TOO_SMALL)
    wide |= {name: _TOO_SMALL for name, magnitude in seen.items() if magnitude.lowest_peak < LOW}
    large = {name for name, magnitude in seen.items() if magnitude.largest > HIGH}
    large |= extremes.large - flow.constants.keys()
    large |= {name for name, span in extremes.spans.items() if span.largest > LARGEST}
    for node in flow.nodes:
        if node.op_type not in _BOUNDED and large.intersection(node.input):
            large.update(name for name in node.output if name in unreached)
    wide |= dict.fromkeys(large, _TOO_LARGE)

    def reasons(node: NodeProto) -> Iterator[str]:
        yield from (wide[name] for name in flow.floats([*node.input, *node.output]) if name in wide)
        yield from _constant_misfits(flow, node, extremes)
        if flow.floats(node.input) and sum_misfits(flow, node, seen):
            yield _INNER_SUM
        if any(name in unreached for name in node.output) and not _has_weight(flow, node):
            yield _UNREACHED

    return {node.name: reason for node in flow.nodes if (reason := next(reasons(node), None))}


def _constant_misfits(flow: Flow, node: NodeProto, extremes: Extremes) -> Iterator[str]:
    for position, name in enumerate(node.input):
        if name not in extremes.spans or position == _BIASES.get(node.op_type):
            continue
        span, dims = extremes.spans[name], flow.constants[name].dims
        is_vector = math.prod(dims) == max(dims, default=1)
        if 0 < (span.smallest if is_vector and node.op_type in _ELEMENTWISE else span.largest) < SMALLEST:
            yield _TOO_SMALL


def _has_weight(flow: Flow, node: NodeProto) -> bool:
    stored = (flow.constants[name] for name in flow.floats(node.input) if name in flow.constants)
    return any(math.prod(tensor.dims) >= _LEAST_WEIGHT for tensor in stored)


def _from_sizes(flow: Flow) -> list[str]:
    """Sizes and positions as floats. They grow past the samples', and float16 counts only to 2048."""
    counted: set[str] = set()
    for node in flow.nodes:
        operands = node.input[:1] if node.op_type in ("Expand", "Reshape", "Tile") else node.input
        computed = {name for name in operands if name and name not in flow.constants}
        ends = node.op_type in (*_BOUNDED, *COMPARING, "ConstantOfShape") or _has_weight(flow, node)
        if node.op_type in ("Shape", "Size", "Range") or (computed and computed <= counted and not ends):
            counted.update(node.output)
    return flow.floats(list(counted))
