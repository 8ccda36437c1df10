"""Measures how large and how small each float32 value of a model gets, in subgraphs too."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx import GraphProto, NodeProto, TensorProto

from modelmake.runtime.tensors import Values
from modelmake.stages.onnx.nodes import Nodes
from modelmake.stages.onnx.protos import add_output, attribute
from modelmake.stages.onnx.scopes import defined_names, subgraphs, unused_names
from modelmake.stages.onnx.sessions import open_copy
from modelmake.stages.quantize.float16.flow import Flow

_Columns = list[tuple[str, bool]]
"""For each figure of a run: its value, and whether it is the reciprocal of the smallest, not the largest."""
_UNREACHED = -1.0
_ZERO = np.array(1e-38, np.float32)


@dataclass
class Magnitude:
    """The measured sizes of one value. Zeros are exact in float16, so they are never the smallest."""

    largest: float = 0.0
    lowest_peak: float = math.inf
    """The value's largest magnitude, in the run where that was least."""
    smallest: float = math.inf


class Meter:
    """A copy of a model that reduces each value as it goes, so that a run gives only a row of figures."""

    def __init__(self, flow: Flow, path: Path, near_zero: Collection[str]) -> None:
        """Instrument the model at `path`. Only for the values in `near_zero` is `smallest` measured."""
        self.seen: dict[str, Magnitude] = {}
        self._flow, self._near_zero = flow, near_zero
        self._model = onnx.ModelProto()
        self._model.CopyFrom(flow.model)
        self._names = unused_names(self._model.graph)
        self._row, self._columns = self._measure(self._model.graph)
        self._session = open_copy(self._model, path, [self._row])

    @property
    def unreached(self) -> set[str]:
        """The values of the branches and loops that no run entered."""
        return {name for name, _ in self._columns} - self.seen.keys()

    def run(self, feeds: Values) -> Values:
        """The model's outputs, and the figures for `note`."""
        return self._session.run(feeds)

    def note(self, results: Values) -> None:
        for (name, is_reciprocal), figure in zip(self._columns, results[self._row][1:].tolist(), strict=True):
            if figure == _UNREACHED:
                continue
            seen = self.seen.setdefault(name, Magnitude())
            if not figure > 0:  # The value was zero, empty or NaN.
                continue
            if is_reciprocal:
                seen.smallest = min(seen.smallest, 1 / figure)
            else:
                seen.largest, seen.lowest_peak = max(seen.largest, figure), min(seen.lowest_peak, figure)

    def _measure(self, graph: GraphProto) -> tuple[str, _Columns]:
        """Add the nodes that give the graph's row. Its first element is no figure, so it is never empty."""
        nodes = Nodes(self._model, self._names)
        parts, columns = [nodes.constant("figures", np.zeros(1, np.float32))], _Columns()
        owners = {node.output[0]: node for node in graph.node if node.op_type in ("If", "Loop", "Scan")}
        for name in defined_names(graph):
            if name in owners and (inner := self._measure_inside(owners[name], nodes)):
                parts.append(inner[0])
                columns += inner[1]
            if not self._flow.is_float32(name) or name in self._flow.constants:
                continue
            sizes = nodes.add("Abs", name)
            measured = {False: sizes}
            if name in self._near_zero:
                zeros = nodes.add("Cast", nodes.add("Less", sizes, _ZERO), to=TensorProto.FLOAT)
                measured[True] = nodes.add("Reciprocal", nodes.add("Add", sizes, zeros))
            for is_reciprocal, value in measured.items():
                figure = nodes.add("ReduceMax", value, keepdims=0)
                parts.append(nodes.add("Reshape", figure, np.array([1], np.int64)))
                columns.append((name, is_reciprocal))
        row = nodes.add("Concat", *parts, axis=0)
        graph.node.extend(nodes.written)
        return row, columns

    def _measure_inside(self, node: NodeProto, nodes: Nodes) -> tuple[str, _Columns] | None:
        """Give a node one more output, with the figures of its subgraphs."""
        bodies = list(subgraphs(node))
        if node.op_type == "Scan" and attribute(node, "directions") is not None:
            return None  # The first version of Scan has a batch axis.
        rows = [self._measure(body) for body in bodies]
        columns = [column for _, own in rows for column in own]
        start = 0
        for body, (row, own) in zip(bodies, rows, strict=True):
            # The branches of an If must give rows of one length, so each leaves room for the other's.
            inner, places = Nodes(self._model, self._names), np.zeros(len(columns) + 1, np.int64)
            places[start : start + len(own)] = np.arange(1, len(own) + 1)
            start += len(own)
            offsets = np.where(places == 0, _UNREACHED, 0).astype(np.float32)
            spread = inner.add("Add", inner.add("Gather", row, places), offsets)
            body.node.extend(inner.written)
            body.output.append(onnx.helper.make_tensor_value_info(spread, TensorProto.FLOAT, places.shape))
        result = self._names.fresh(f"{node.output[0]}/figures")
        add_output(node, result)
        # A loop gives a row for each step, and may take no step.
        steps = nodes.add("Reshape", result, np.array([-1, len(columns) + 1], np.int64))
        steps = nodes.add("Concat", steps, np.full((1, len(columns) + 1), _UNREACHED, np.float32), axis=0)
        figures = nodes.reduce("ReduceMax", steps, 0, keepdims=0)
        return nodes.add("Gather", figures, np.arange(len(columns), dtype=np.int64)), columns
