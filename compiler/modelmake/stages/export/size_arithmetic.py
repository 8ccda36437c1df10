"""Rounds sizes as Python does, in a graph from TorchScript's tracer.

The tracer makes tensors of sizes, so `floor(h * (800 / h))` runs in float32, and for some `h` gives 799.
"""

from fractions import Fraction

import numpy as np
import onnx_ir as ir

FLOAT, DOUBLE = ir.DataType.FLOAT, ir.DataType.DOUBLE
_ROUNDING = {"Floor", "Ceil", "Round"}
_ARITHMETIC = {"Add", "Sub", "Mul", "Div", "Reciprocal", "Min", "Max", "Neg", "Abs", "Sqrt", "Pow"}
_ON_SIZES = {*_ARITHMETIC, "Mod", "Gather", "Slice", "Squeeze", "Unsqueeze", "ReduceMin", "ReduceMax", "Cast"}
_LARGEST_DENOMINATOR = 1000


def round_sizes_exactly(model: ir.Model) -> None:
    """Compute in float64 each float32 number that follows from sizes alone, and is then rounded."""
    graph, numbers = model.graph, _Numbers()
    for node in list(graph):
        numbers.note(node)
        source = node.inputs[0] if node.inputs else None
        is_truncating = node.op_type == "Cast" and node.attributes.get_int("to") == ir.DataType.INT64
        if (
            source in numbers.floats
            and source in numbers.sized
            and (node.op_type in _ROUNDING or is_truncating)
        ):
            assert source is not None
            node.replace_input_with(0, numbers.in_doubles(source))
            if not is_truncating:
                narrow = ir.node("Cast", [None], {"to": FLOAT})
                node.outputs[0].replace_all_uses_with(narrow.outputs[0], replace_graph_outputs=True)
                narrow.replace_input_with(0, node.outputs[0])
                node.outputs[0].dtype, narrow.outputs[0].dtype = DOUBLE, FLOAT
                graph.insert_after(node, narrow)
                numbers.add(narrow.outputs[0], node.outputs[0])


class _Numbers:
    """The values of a graph that stand for Python's numbers: sizes, constants, and arithmetic on them."""

    def __init__(self) -> None:
        self.sized: set[ir.Value | None] = set()
        self.floats: set[ir.Value | None] = set()
        self._known: set[ir.Value | None] = set()
        self._doubles: dict[ir.Value, ir.Value] = {}

    def add(self, value: ir.Value, double: ir.Value) -> None:
        self._doubles[value] = double
        for group in (self.sized, self.floats, self._known):
            group.add(value)

    def note(self, node: ir.Node) -> None:
        result, kind = node.outputs[0], node.op_type
        if kind == "Shape":
            self.sized.add(result)
        elif kind == "Constant":
            tensor = ir.convenience.get_const_tensor(result)
            if tensor is None or tensor.size != 1 or tensor.dtype not in (FLOAT, ir.DataType.INT64):
                return
            if tensor.dtype == FLOAT:
                self.floats.add(result)
        elif kind in _ON_SIZES and self._known.issuperset(node.inputs):
            to = node.attributes.get_int("to")
            has_floats = not self.floats.isdisjoint(node.inputs)
            if to not in (None, FLOAT, ir.DataType.INT64) or (
                has_floats and kind not in (*_ARITHMETIC, "Cast")
            ):
                return
            if to == FLOAT or (to is None and has_floats):
                self.floats.add(result)
            if not self.sized.isdisjoint(node.inputs):
                self.sized.add(result)
        else:
            return
        self._known.add(result)

    def in_doubles(self, value: ir.Value) -> ir.Value:
        if value not in self._doubles:
            node = value.producer()
            assert node is not None and node.graph is not None
            double = self._copy(node) if value in self.floats else ir.node("Cast", [value], {"to": DOUBLE})
            node.graph.insert_after(node, double)
            self._doubles[value] = double.outputs[0]
        return self._doubles[value]

    def _copy(self, node: ir.Node) -> ir.Node:
        if node.op_type == "Constant":
            tensor = ir.convenience.get_const_tensor(node.outputs[0])
            assert tensor is not None
            number = np.full(tensor.numpy().shape, _as_written(tensor.numpy().ravel()[0]))
            return ir.node("Constant", [], {"value": ir.tensor(number)})
        kind, operands = node.op_type, [value for value in node.inputs if value is not None]
        # A tensor divides a number as `reciprocal() * number`, which rounds twice.
        if kind == "Mul" and (first := operands[0].producer()) and first.op_type == "Reciprocal":
            assert first.inputs[0] is not None
            kind, operands = "Div", [operands[1], first.inputs[0]]
        return ir.node("Identity" if kind == "Cast" else kind, list(map(self.in_doubles, operands)))


def _as_written(number: np.float32) -> float:
    """The float64 that a float32 most likely was in the model's code, such as 0.7 or 1/3."""
    if not np.isfinite(number):
        return float(number)
    ratio = float(Fraction(float(number)).limit_denominator(_LARGEST_DENOMINATOR))
    return ratio if np.float32(ratio) == number else float(str(number))
