"""Runs altered copies of an ONNX model, to see what ties and approximated functions do to its results."""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper

from modelmake.runtime.errors import ModelError
from modelmake.runtime.tensors import Values, epsilon
from modelmake.stages.onnx.nodes import Nodes
from modelmake.stages.onnx.protos import assign, standard_opset
from modelmake.stages.onnx.scopes import all_graphs, unused_names
from modelmake.stages.onnx.sessions import Opener, Session, open_copy, open_model
from modelmake.stages.verify.noise import PAIRS
from modelmake.stages.verify.onnx_graph import RANKING, GraphAnalysis, ranked_axis
from modelmake.stages.verify.runs import Runs
from modelmake.stages.verify.subject import Ranking

_OWN = "modelmake.probe/"
_FREQUENCY = f"{_OWN}frequency"
_KERNEL_ERROR = f"{_OWN}kernel error"
# Kernels that are polynomial approximations. Each is off by up to this many float32 epsilons.
_APPROXIMATED = {"Sigmoid": 1, "Gelu": 4, "Tanh": 6, "Erf": 6}


class OnnxProber:
    """The `Prober` of an ONNX model."""

    def __init__(self, path: Path, analysis: GraphAnalysis, opener: Opener = open_model) -> None:
        self._path = path
        self._opener = opener
        self._analysis = analysis

    def with_ties_broken(self, feeds: Values) -> Iterator[Values]:
        frequencies = np.random.default_rng(0).uniform(1, 1000, PAIRS)
        return self._runs(feeds, [(sign * frequency, 0) for frequency in frequencies for sign in (1, -1)])

    def with_kernel_errors(self, feeds: Values) -> Iterator[Values]:
        return self._runs(feeds, [(0, sign * epsilon("float32")) for sign in (1, -1)])

    def _runs(self, feeds: Values, settings: list[tuple[float, float]]) -> Iterator[Values]:
        try:
            for frequency, step in settings:
                own = {_FREQUENCY: np.array(frequency, np.float64), _KERNEL_ERROR: np.array(step, np.float32)}
                yield self._altered.run({**feeds, **own})
        except ModelError as error:
            print(f"A probe of the artifact failed, so it excuses no difference: {error}")

    def ranked(self, output: str, feeds: Values, kept: Runs | None = None) -> Ranking | None:
        node = self._analysis.ranking(output)
        if node is None:
            return None
        results = (kept and kept.recall(feeds)) or self._ranking.run(feeds)
        scores, indices = results[node.input[0]], results[node.output[-1]]
        axis = ranked_axis(node) % scores.ndim
        return Ranking(
            scores, indices if indices.ndim == scores.ndim else np.expand_dims(indices, axis), axis
        )

    @cached_property
    def _ranking(self) -> Session:
        model = onnx.load(self._path, load_external_data=False)
        return open_copy(model, self._path, self._analysis.ranked_values(), self._opener)

    @cached_property
    def _altered(self) -> Session:
        model = onnx.load(self._path, load_external_data=False)
        graph = model.graph
        graph.input.append(helper.make_tensor_value_info(_FREQUENCY, TensorProto.DOUBLE, []))
        graph.input.append(helper.make_tensor_value_info(_KERNEL_ERROR, TensorProto.FLOAT, []))
        names = unused_names(graph)
        # Inner graphs come first, since rewriting a graph copies its nodes, and the graphs in them.
        if {traits.precision for traits in self._analysis.traits().values()} <= {"float32", None}:
            for part in reversed(all_graphs(graph)):
                _add_kernel_errors(part, Nodes(model, names))
        if (standard_opset(model) or 0) >= 11:
            for part in reversed(all_graphs(graph)):
                _break_ties(part, Nodes(model, names))
        return open_copy(model, self._path, opener=self._opener)


def _add_kernel_errors(graph: onnx.GraphProto, new: Nodes) -> None:
    """Move the result of each approximated function by as much as the input `_KERNEL_ERROR` says."""
    for node in graph.node:
        new.written.append(node)
        if node.op_type in _APPROXIMATED:
            result = node.output[0]
            plain = node.output[0] = f"{_OWN}{result}"
            error = new.add("Mul", _KERNEL_ERROR, np.array(_APPROXIMATED[node.op_type], np.float32))
            if node.op_type != "Sigmoid":
                error = new.add("Mul", error, node.input[0] if node.op_type == "Gelu" else plain)
            new.written.append(helper.make_node("Add", [plain, error], [result]))
    assign(graph.node, new.written)


def _break_ties(graph: onnx.GraphProto, new: Nodes) -> None:
    """Make each ranking choose among equal scores as the input `_FREQUENCY` says."""
    for node in graph.node:
        if node.op_type not in RANKING or not node.output[-1]:
            new.written.append(node)
            continue
        scores, indices, axis = node.input[0], node.output[-1], ranked_axis(node)
        node.input[0] = _perturbed(new, scores, axis)
        new.written.append(node)
        if node.op_type == "TopK":
            values, node.output[0] = node.output[0], f"{_OWN}{indices}/values"
            if values:
                new.written.append(helper.make_node("GatherElements", [scores, indices], [values], axis=axis))
    assign(graph.node, new.written)


def _perturbed(new: Nodes, scores: str, axis: int) -> str:
    """`scores` as float64, moved by far less than the gap between two float32 values."""
    add = new.add
    wide = add("Cast", scores, to=TensorProto.DOUBLE)
    finite = add("Max", add("Min", wide, np.array(1e300)), np.array(-1e300))
    amplitude = add("Add", add("Mul", add("Abs", finite), np.array(1e-12)), np.array(1e-200))
    # A sine of the position looks random, and reverses every tie when its frequency changes sign.
    ones = add("Expand", new.constant(scores, np.array(1.0)), add("Shape", finite))
    positions = add("CumSum", ones, np.array(axis))
    return add("Add", finite, add("Mul", amplitude, add("Sin", add("Mul", positions, _FREQUENCY))))
