"""The branches of an ONNX model's If nodes: which of them a run takes, and what decides that."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx import GraphProto, NodeProto, TensorProto, helper, numpy_helper
from onnx.inliner import inline_local_functions

from modelmake.runtime.model import ModelError, Values
from modelmake.stages.onnx.protos import assign, constant_tensor, keep
from modelmake.stages.onnx.quantize.nodes import Nodes
from modelmake.stages.onnx.scopes import (
    all_graphs,
    all_nodes,
    model_nodes,
    subgraphs,
    unused_names,
    used_names,
)
from modelmake.stages.onnx.sessions import Opener, Session, open_copy, open_model

_COMPARING = ("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "Mod")
_PASSING = ("Cast", "CastLike", "Identity", "Reshape", "Squeeze", "Unsqueeze", "Expand")
_MOST_CONSTANTS = 8


@dataclass(frozen=True, eq=False)
class Branch:
    label: str
    parent: "Branch | None"
    """The branch that it lies in."""
    inputs: frozenset[str]
    """The inputs whose values decide whether it is taken. With none, only sizes do."""
    constants: tuple[float, ...]
    """What its condition compares with."""


def has_branches(model: onnx.ModelProto) -> bool:
    return any(node.op_type == "If" for node in model_nodes(model))


class Branches:
    """It runs a copy of the model in which each graph gives one more output: a flag for each branch."""

    def __init__(self, path: Path, opener: Opener = open_model) -> None:
        self._model = model = onnx.load(path, load_external_data=False)
        if model.functions:
            model.CopyFrom(inline_local_functions(model))
        self._path, self._opener = path, opener
        self._names = unused_names(model.graph)
        graphs = all_graphs(model.graph)
        self._producers = {name: node for graph in graphs for node in graph.node for name in node.output}
        self._stored = {tensor.name: tensor for graph in graphs for tensor in graph.initializer}
        self._count = 2 * sum(node.op_type == "If" for node in all_nodes(model.graph.node))
        self.all: list[Branch] = []
        self._flags = self._add_flags(model.graph, None)
        assign(model.graph.output, model.graph.output[-1:])
        _drop_unused(model.graph)
        self._session: Session | None = None

    def taken(self, feeds: Values) -> set[Branch]:
        try:
            self._session = self._session or open_copy(self._model, self._path, opener=self._opener)
            flags = self._session.run(feeds)[self._flags]
        except ModelError as error:
            print(f"Could not tell which branches a run takes: {error}")
            return set()
        return {self.all[index] for index in np.flatnonzero(flags)}

    def _add_flags(self, graph: GraphProto, inside: Branch | None, *, is_branch: bool = False) -> str:
        """Give `graph` its further output, and return the name of that."""
        own = np.zeros(self._count, np.float32)
        if is_branch:
            own[len(self.all) - 1] = 1
        start = self._names.fresh("modelmake.branches")
        nodes = Nodes(self._model, self._names)
        terms = [start]
        for node in graph.node:
            if not any(inner.op_type == "If" for inner in all_nodes([node])):
                continue
            result = self._names.fresh(start)
            if node.op_type == "If":
                for side in ("then", "else"):
                    body = next(a.g for a in node.attribute if a.name == f"{side}_branch")
                    self.all.append(self._described(node, side, inside))
                    self._add_flags(body, self.all[-1], is_branch=True)
                terms.append(result)
            else:
                # A loop gives a row for each step, and may have no steps.
                self._add_flags(next(subgraphs(node)), inside)
                for listed in node.attribute:
                    if listed.name in ("scan_output_axes", "scan_output_directions"):
                        listed.ints.append(0)
                rows = nodes.add("Reshape", result, np.array([-1, self._count]))
                rows = nodes.add("Concat", rows, np.zeros((1, self._count), np.float32), axis=0)
                terms.append(nodes.reduce("ReduceMax", rows, 0, keepdims=0))
            node.output.append(result)
        total = nodes.add("Sum", *terms)
        first = helper.make_node("Constant", [], [start], value=numpy_helper.from_array(own))
        graph.node.extend([first, *nodes.written])
        graph.output.append(helper.make_tensor_value_info(total, TensorProto.FLOAT, [self._count]))
        return total

    def _described(self, node: NodeProto, side: str, parent: Branch | None) -> Branch:
        inputs = {value.name for value in self._model.graph.input} - self._stored.keys()
        by_value = self._upstream(node.input[0], stop_at=("Shape", "Size"))
        deciding = inputs & set(by_value)
        # A value of a loop's body comes from its inputs, which may be anything.
        if any(name not in (self._producers.keys() | self._stored.keys() | inputs) for name in by_value):
            deciding = inputs
        comparing = [n for name in by_value if (n := self._producers.get(name)) and n.op_type in _COMPARING]
        constants = (number for n in comparing for name in n.input for number in self._numbers(name))
        label = f'the {side} branch of If "{node.name or node.output[0]}"'
        return Branch(label, parent, frozenset(deciding), tuple(dict.fromkeys(constants)))

    def _upstream(self, name: str, stop_at: tuple[str, ...]) -> list[str]:
        """`name` and all that it is computed from, nearest first."""
        found, seen = [name], {name}
        for name in found:
            if (node := self._producers.get(name)) and node.op_type not in stop_at:
                new = sorted(used_names(node) - seen)
                found += new
                seen.update(new)
        return found

    def _numbers(self, name: str) -> Iterator[float]:
        while (node := self._producers.get(name)) and node.op_type in _PASSING:
            name = node.input[0]
        tensor = constant_tensor(node) if node and node.op_type == "Constant" else self._stored.get(name)
        if tensor is None or tensor.data_location == tensor.EXTERNAL or tensor.data_type == tensor.STRING:
            return
        if math.prod(tensor.dims) <= _MOST_CONSTANTS:
            yield from filter(math.isfinite, numpy_helper.to_array(tensor).ravel().tolist())


def _drop_unused(graph: GraphProto) -> None:
    """ONNX Runtime, with its optimizations off, would run the nodes that no output needs."""
    needed, nodes = {value.name for value in graph.output}, []
    for node in reversed(graph.node):
        if needed.intersection(node.output):
            nodes.append(node)
            needed |= used_names(node)
    assign(graph.node, reversed(nodes))
    keep(
        graph.initializer,
        lambda tensor: tensor.name in needed or tensor.name in {v.name for v in graph.input},
    )
