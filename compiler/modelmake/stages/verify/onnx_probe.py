"""Runs altered copies of an ONNX model, to see how much of a difference is only rounding or a tie."""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, helper, numpy_helper

from modelmake.runtime.model import Array, ModelError, Values, epsilon
from modelmake.stages.onnx.protos import assign, standard_opset
from modelmake.stages.onnx.scopes import subgraphs
from modelmake.stages.onnx.sessions import Opener, Session, open_copy, open_model
from modelmake.stages.onnx.slots import slot_of
from modelmake.stages.verify.onnx_graph import RANKING, GraphFacts, ranked_axis

_PAIRS = 4
# How far values are moved, in steps of their type. Long sums round too, but only in the wide types.
_STEPS = {"float64": 8, "float32": 8, "float16": 2, "bfloat16": 2}
_OWN = "modelmake.probe/"
_FREQUENCY = f"{_OWN}frequency"
_KERNEL_ERROR = f"{_OWN}kernel error"
# These kernels are polynomials with an error of a few steps of 1, which is all that is left where 1 cancels.
_APPROXIMATED = {"Sigmoid": 1, "Gelu": 4, "Tanh": 6, "Erf": 6}


class OnnxProber:
    def __init__(self, path: Path, facts: GraphFacts, opener: Opener = open_model) -> None:
        self._path = path
        self._opener = opener
        self._facts = facts
        self._factors: dict[str, tuple[list[int], str]] = {}

    def jittered(self, feeds: Values) -> Iterator[Values]:
        """Moves the inputs and weights by a few steps. Each move is reversed too, to cross any edge."""
        for seed in range(_PAIRS):
            for sign in (1, -1):
                rng = np.random.default_rng(seed)
                try:
                    model = self._jittering
                    moved = {name: _factor(rng, sign, *factor) for name, factor in self._factors.items()}
                    moved[_FREQUENCY] = np.array(sign * rng.uniform(1, 1000))
                    moved[_KERNEL_ERROR] = np.array(sign * epsilon("float32"), np.float32)
                    for name, array in feeds.items():
                        # Whole numbers in a float input are counts, masks or indices.
                        is_measure = array.dtype.name in _STEPS and not np.array_equal(array, np.round(array))
                        factor = _factor(rng, sign, array.shape, array.dtype.name) if is_measure else None
                        moved[name] = array if factor is None else np.asarray(array * factor)
                    yield model.run(moved)
                except ModelError as error:
                    print(f"A probe for rounding noise failed, and so excuses nothing: {error}")
                    return

    def ranked(self, output: str, feeds: Values) -> tuple[Array, Array, int] | None:
        node = self._facts.ranking(output)
        if node is None:
            return None
        results = self._ranking.run(feeds)
        scores, indices = results[node.input[0]], results[node.output[-1]]
        axis = ranked_axis(node) % scores.ndim
        return scores, indices if indices.ndim == scores.ndim else np.expand_dims(indices, axis), axis

    @cached_property
    def _ranking(self) -> Session:
        model = onnx.load(self._path, load_external_data=False)
        nodes = filter(None, (self._facts.ranking(value.name) for value in model.graph.output))
        exposed = [name for node in nodes for name in (node.input[0], node.output[-1])]
        return open_copy(model, self._path, exposed, self._opener)

    @cached_property
    def _jittering(self) -> Session:
        model = onnx.load(self._path, load_external_data=False)
        graph = model.graph
        weights = {tensor.name for tensor in self._facts.graph.model.graph.initializer if slot_of(tensor)}
        weights -= {value.name for value in graph.input}
        front = []
        for tensor in graph.initializer:
            dtype = helper.tensor_dtype_to_np_dtype(tensor.data_type).name
            if tensor.name in weights and dtype in _STEPS and tensor.dims:
                front += self._scaled(graph, tensor, dtype)
        assign(graph.node, [*front, *graph.node])
        graph.input.append(helper.make_tensor_value_info(_FREQUENCY, TensorProto.DOUBLE, []))
        graph.input.append(helper.make_tensor_value_info(_KERNEL_ERROR, TensorProto.FLOAT, []))
        if {traits.precision for traits in self._facts.traits().values()} <= {"float32", None}:
            assign(graph.node, [new for node in graph.node for new in _with_kernel_error(node)])
        if (standard_opset(model) or 0) >= 11:
            _break_ties(graph)
        return open_copy(model, self._path, opener=self._opener)

    def _scaled(self, graph: onnx.GraphProto, tensor: TensorProto, dtype: str) -> list[NodeProto]:
        """Scale each row and column of a weight by an input. That acts like rounding on both of its sides."""
        name, nodes = tensor.name, []
        value = tensor.name = f"{_OWN}{name}"
        axes = range(min(2, len(tensor.dims)))
        for axis in axes:
            factor = f"{_OWN}{name}/factor{axis}"
            shape = [size if other == axis else 1 for other, size in enumerate(tensor.dims)]
            self._factors[factor] = shape, dtype
            graph.input.append(helper.make_tensor_value_info(factor, tensor.data_type, shape))
            nodes.append(
                helper.make_node("Mul", [value, factor], [name if axis == axes[-1] else f"{factor}d"])
            )
            value = nodes[-1].output[0]
        return nodes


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


def _factor(rng: np.random.Generator, sign: int, shape: Any, dtype: str) -> Array:
    return np.asarray(1 + sign * _STEPS[dtype] * epsilon(dtype) * rng.uniform(-1, 1, shape), dtype)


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
