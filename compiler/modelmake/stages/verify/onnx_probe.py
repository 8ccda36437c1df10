"""Runs altered copies of an ONNX model, to see what ties and approximated functions do to its results."""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, helper, numpy_helper

from modelmake.runtime.errors import ModelError
from modelmake.runtime.tensors import Values, epsilon
from modelmake.stages.onnx.protos import assign, standard_opset
from modelmake.stages.onnx.scopes import all_graphs, subgraphs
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
        if {traits.precision for traits in self._analysis.traits().values()} <= {"float32", None}:
            for part in reversed(all_graphs(graph)):
                assign(part.node, [new for node in part.node for new in _with_kernel_error(node)])
        if (standard_opset(model) or 0) >= 11:
            _break_ties(graph)
        return open_copy(model, self._path, opener=self._opener)


class _Chain:
    """Makes nodes, and names their results."""

    def __init__(self, prefix: str) -> None:
        self._prefix = prefix
        self.nodes: list[NodeProto] = []

    def add(self, operator: str, *inputs: str, **attributes: Any) -> str:
        result = f"{self._prefix}{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [result], **attributes))
        return result

    def constant(self, value: Any) -> str:
        return self.add("Constant", value=numpy_helper.from_array(np.array(value)))


def _with_kernel_error(node: NodeProto) -> list[NodeProto]:
    if node.op_type not in _APPROXIMATED:
        return [node]
    result = node.output[0]
    chain = _Chain(f"{_OWN}{result}/")
    plain = node.output[0] = f"{_OWN}{result}"
    error = chain.add("Mul", _KERNEL_ERROR, chain.constant(np.float32(_APPROXIMATED[node.op_type])))
    if node.op_type != "Sigmoid":
        error = chain.add("Mul", error, node.input[0] if node.op_type == "Gelu" else plain)
    return [node, *chain.nodes, helper.make_node("Add", [plain, error], [result])]


def _break_ties(graph: onnx.GraphProto) -> None:
    """Make each ranking choose among equal scores as the input `_FREQUENCY` says."""
    nodes: list[NodeProto] = []
    for node in graph.node:
        for body in subgraphs(node):
            _break_ties(body)
        if node.op_type not in RANKING or not node.output[-1]:
            nodes.append(node)
            continue
        scores, indices = node.input[0], node.output[-1]
        axis = ranked_axis(node)
        nodes += _shaken(scores, axis, f"{_OWN}{indices}/")
        node.input[0] = nodes[-1].output[0]
        nodes.append(node)
        if node.op_type == "TopK":
            values, node.output[0] = node.output[0], f"{_OWN}{indices}/values"
            if values:
                nodes.append(helper.make_node("GatherElements", [scores, indices], [values], axis=axis))
    assign(graph.node, nodes)


def _shaken(scores: str, axis: int, prefix: str) -> list[NodeProto]:
    """Nodes that move `scores`, as float64, by far less than the gap between two float32 values."""
    chain = _Chain(prefix)
    add, constant = chain.add, chain.constant
    finite = add(
        "Max", add("Min", add("Cast", scores, to=TensorProto.DOUBLE), constant(1e300)), constant(-1e300)
    )
    amplitude = add("Add", add("Mul", add("Abs", finite), constant(1e-12)), constant(1e-200))
    # A sine of the position looks random, and reverses every tie when its frequency changes sign.
    positions = add("CumSum", add("Expand", constant(1.0), add("Shape", finite)), constant(axis))
    add("Add", finite, add("Mul", amplitude, add("Sin", add("Mul", positions, _FREQUENCY))))
    return chain.nodes
