"""The branches of an ONNX model's If nodes: which of them a run takes, and what decides that."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx import GraphProto, NodeProto, TensorProto, helper, numpy_helper
from onnx.inliner import inline_local_functions

from modelmake.runtime.tensors import Values
from modelmake.stages.onnx.nodes import Nodes
from modelmake.stages.onnx.protos import add_output, assign, constant_tensor
from modelmake.stages.onnx.scopes import (
    all_graphs,
    all_initializers,
    all_nodes,
    model_nodes,
    producers_of,
    subgraphs,
    unused_names,
    used_names,
)
from modelmake.stages.onnx.sessions import Opener, open_copy, open_model
from modelmake.stages.onnx.unused import drop_unused
from modelmake.stages.verify.crashes import guarded
from modelmake.stages.verify.formulas import Formula, call, negate
from modelmake.stages.verify.interface import Runner
from modelmake.stages.verify.onnx_conditions import Conditions
from modelmake.stages.verify.onnx_graph import FILTERING, SIZING

_COMPARING = ("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "Mod")
_PASSING = ("Cast", "CastLike", "Identity", "Reshape", "Squeeze", "Unsqueeze", "Expand")
_MOST_CONSTANTS = 8
# The positions of the inputs whose values decide the shape of an operator's result.
_SHAPING = {**SIZING, **dict.fromkeys(FILTERING, (0, 1)), "Slice": (1, 2, 4), "Split": (1,), "If": (0,)}


@dataclass(frozen=True, eq=False)
class Branch:
    """The then branch or the else branch of an If node."""

    label: str
    parent: "Branch | None"
    """The branch that it lies in."""
    inputs: frozenset[str]
    """The inputs whose values decide whether it is taken. With none, only sizes do."""
    constants: tuple[float, ...]
    """The constants that the branch's condition compares with."""
    condition: str
    """The name of the If's input."""
    is_then: bool

    @property
    def nesting(self) -> list["Branch"]:
        """The branch itself, and the branches that it lies in."""
        return [self, *(self.parent.nesting if self.parent else ())]


def has_branches(model: onnx.ModelProto) -> bool:
    return any(node.op_type == "If" for node in model_nodes(model))


class Branches:
    """Tells which branches a run takes, from a copy of the model that outputs a flag for each branch."""

    def __init__(self, path: Path, opener: Opener = open_model) -> None:
        self._model = model = onnx.load(path, load_external_data=False)
        if model.functions:
            model.CopyFrom(inline_local_functions(model))
        self._original = onnx.ModelProto()
        self._original.CopyFrom(model)
        self._path, self._opener = path, opener
        self._names = unused_names(model.graph)
        self._producers = producers_of(node for graph in all_graphs(model.graph) for node in graph.node)
        self._stored = all_initializers(model.graph)
        self._inputs = {value.name for value in model.graph.input} - self._stored.keys()
        self._count = 2 * sum(node.op_type == "If" for node in all_nodes(model.graph.node))
        self.all: list[Branch] = []
        self._flags = self._add_flags(model.graph, None)
        assign(model.graph.output, model.graph.output[-1:])
        # With its optimizations off, ONNX Runtime would run every node.
        drop_unused(model.graph)
        self._run: Runner | None = None

    def taken(self, feeds: Values) -> set[Branch]:
        """The branches that a run on `feeds` takes. It raises `ModelError` if the run fails."""
        self._run = self._run or guarded(open_copy(self._model, self._path, opener=self._opener).run)
        flags = self._run(feeds)[self._flags]
        return {self.all[index] for index in np.flatnonzero(flags)}

    def size_conditions(self, inputs: Mapping[str, Sequence[Formula]]) -> dict[Branch, Formula]:
        """The condition of each branch that is a formula in sizes, given those of the inputs' shapes."""
        conditions = Conditions(self._original, inputs)
        return {
            branch: formula if branch.is_then else call(negate, formula)
            for branch in self.all
            if (formula := conditions.formula(branch.condition)) is not None
        }

    def _add_flags(self, graph: GraphProto, inside: Branch | None, *, is_branch: bool = False) -> str:
        """Add the flags to the outputs of `graph`, and return their name."""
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
                rows = nodes.add("Reshape", result, np.array([-1, self._count]))
                rows = nodes.add("Concat", rows, np.zeros((1, self._count), np.float32), axis=0)
                terms.append(nodes.reduce("ReduceMax", rows, 0, keepdims=0))
            add_output(node, result)
        total = nodes.add("Sum", *terms)
        first = helper.make_node("Constant", [], [start], value=numpy_helper.from_array(own))
        graph.node.extend([first, *nodes.written])
        graph.output.append(helper.make_tensor_value_info(total, TensorProto.FLOAT, [self._count]))
        return total

    def _described(self, node: NodeProto, side: str, parent: Branch | None) -> Branch:
        starts = [node.input[0]]
        for earlier in filter(None, map(self._producers.get, self._upstream(starts, stop_at=()))):
            places = _SHAPING.get(earlier.op_type, ())
            starts += (name for place, name in enumerate(earlier.input) if name and place in places)
        by_value = self._upstream(starts, stop_at=("Shape", "Size"))
        leaves = {name for name in by_value if name not in self._producers and name not in self._stored}
        # A value of a loop's body comes from its inputs, which may be anything.
        deciding = leaves if leaves <= self._inputs else self._inputs
        comparing = [n for name in by_value if (n := self._producers.get(name)) and n.op_type in _COMPARING]
        constants = (number for n in comparing for name in n.input for number in self._numbers(name))
        label = f'the {side} branch of If "{node.name or node.output[0]}"'
        numbers = tuple(dict.fromkeys(constants))
        return Branch(label, parent, frozenset(deciding), numbers, node.input[0], is_then=side == "then")

    def _upstream(self, starts: Sequence[str], stop_at: tuple[str, ...]) -> list[str]:
        """Each of `starts` and the values that it is computed from, nearest first. None comes twice."""
        found: dict[str, None] = {}
        for start in starts:
            pending = [start]
            for name in pending:
                if name not in found:
                    found[name] = None
                    if (node := self._producers.get(name)) and node.op_type not in stop_at:
                        pending += sorted(used_names(node))
        return list(found)

    def _numbers(self, name: str) -> Iterator[float]:
        while (node := self._producers.get(name)) and node.op_type in _PASSING:
            name = node.input[0]
        tensor = constant_tensor(node) if node and node.op_type == "Constant" else self._stored.get(name)
        if tensor is None or tensor.data_location == tensor.EXTERNAL or tensor.data_type == tensor.STRING:
            return
        if math.prod(tensor.dims) <= _MOST_CONSTANTS:
            yield from filter(math.isfinite, numpy_helper.to_array(tensor).ravel().tolist())
