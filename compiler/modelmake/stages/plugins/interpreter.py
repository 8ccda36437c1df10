"""Runs a model in which some nodes are Python functions. ONNX Runtime runs the stretches between them."""

from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from itertools import groupby
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import onnx
from onnx import helper, numpy_helper

from modelmake.runtime import ModelError
from modelmake.runtime.tensors import Values
from modelmake.stages.onnx.protos import FREE_INITIALIZERS
from modelmake.stages.onnx.scopes import all_nodes, used_names
from modelmake.stages.onnx.sessions import Opener, Session, open_copy

Kernel: TypeAlias = Callable[[onnx.NodeProto, Sequence[Any]], Sequence[Any]]
"""Gives a node's outputs from its inputs. An input that is left out is None."""

INTERPRETED = ("If", "Loop")
"""The operators in whose bodies a kernel can run."""


class Interpreter:
    def __init__(
        self, model: onnx.ModelProto, path: Path, kernels: Mapping[str, Kernel], opener: Opener
    ) -> None:
        """Prepare to run `model`, with `kernels` for the nodes of those names.

        `path` is where the model's external data lies.
        """
        self.model = model
        self.path = path
        self.kernels = kernels
        self.opener = opener
        self._main = _Body(self, model.graph, {})

    def run(self, feeds: Values) -> dict[str, Any]:
        names = [value.name for value in self.model.graph.output]
        return dict(zip(names, self._main.run(feeds, {}), strict=True))


class _Body:
    def __init__(self, owner: Interpreter, graph: onnx.GraphProto, outer: Mapping[str, Any]) -> None:
        self._owner = owner
        self.inputs = [value.name for value in graph.input]
        self.outputs = list(graph.output)
        stored = {t.name: t for t in graph.initializer} | {t.values.name: t for t in graph.sparse_initializer}
        self._stored = {name: tensor for name, tensor in outer.items() if name not in self.inputs} | stored
        groups = [
            group
            for in_python, nodes in groupby(graph.node, self._needs_python)
            for group in ([[node] for node in nodes] if in_python else [list(nodes)])
        ]
        # Each step, with the values that no later step needs.
        self._steps: list[tuple[Callable[[Values], Values], set[str]]] = []
        needed = {value.name for value in graph.output}
        for nodes in reversed(groups):
            used = set().union(*map(used_names, nodes))
            self._steps.append((self._step(nodes, used, needed), used - needed))
            needed |= used
        self._steps.reverse()

    def run(self, inputs: Values, outer: Values) -> list[Any]:
        own = dict(inputs)
        values = ChainMap(own, outer)  # type: ignore[arg-type]
        for step, finished in self._steps:
            own.update(step(values))
            for name in finished:
                own.pop(name, None)
        return [self._value(values, value.name) for value in self.outputs]

    def _needs_python(self, node: onnx.NodeProto) -> bool:
        return any(inner.name in self._owner.kernels for inner in all_nodes([node]))

    def _step(
        self, nodes: list[onnx.NodeProto], used: set[str], needed: set[str]
    ) -> Callable[[Values], Values]:
        node = nodes[0]
        if not self._needs_python(node):
            made = [name for node in nodes for name in node.output]
            wanted = [name for name in made if name in needed]
            return _Stretch(self._owner, nodes, sorted(used.difference(made)), wanted, self._stored)
        bodies = {a.name: _Body(self._owner, a.g, self._stored) for a in node.attribute if a.HasField("g")}

        def step(values: Values) -> Values:
            inputs = [self._value(values, name) if name else None for name in node.input]
            if node.name in self._owner.kernels:
                results = self._owner.kernels[node.name](node, inputs)
            elif node.op_type == "If":
                results = bodies["then_branch" if inputs[0] else "else_branch"].run({}, values)
            else:
                results = _loop(bodies["body"], inputs, values)
            return dict(zip(node.output, results, strict=False))

        return step

    def _value(self, values: Values, name: str) -> Any:
        if name in values:
            return values[name]
        tensor = self._stored[name]
        if isinstance(tensor, onnx.SparseTensorProto):
            raise ModelError(f'"{name}" is a sparse tensor, which numpy cannot take')
        # Given the tensor itself, onnx would load the external data into the model.
        return numpy_helper.to_array(deepcopy(tensor), str(self._owner.path.parent))


def _loop(body: _Body, inputs: Sequence[Any], outer: Values) -> list[Any]:
    limit, condition, *carried = inputs
    going = np.array(True) if condition is None else condition
    rows: list[list[Any]] = [[] for _ in body.outputs[1 + len(carried) :]]
    turn = 0
    while (condition is None or going) and (limit is None or turn < limit):
        feeds = dict(zip(body.inputs, [np.array(turn, np.int64), going, *carried], strict=True))
        going, *results = body.run(feeds, outer)
        carried = results[: len(carried)]
        for row, result in zip(rows, results[len(carried) :], strict=True):
            row.append(result)
        turn += 1
    scanned = zip(rows, body.outputs[1 + len(carried) :], strict=True)
    return [*carried, *(np.stack(row) if row else _no_rows(value.type.tensor_type) for row, value in scanned)]


def _no_rows(kind: onnx.TypeProto.Tensor) -> Any:
    shape = [0, *(dimension.dim_value for dimension in kind.shape.dim)]
    return np.empty(shape, helper.tensor_dtype_to_np_dtype(kind.elem_type or onnx.TensorProto.FLOAT))


class _Stretch:
    """Consecutive nodes that ONNX Runtime runs.

    The session starts at the first run, when the types of the inputs are known.
    """

    def __init__(
        self,
        owner: Interpreter,
        nodes: Sequence[onnx.NodeProto],
        inputs: Sequence[str],
        outputs: Sequence[str],
        stored: Mapping[str, Any],
    ) -> None:
        self._owner = owner
        self._nodes = nodes
        self._inputs = inputs
        self._outputs = outputs
        self._stored = stored
        self._session: Session | None = None

    def __call__(self, values: Values) -> Values:
        if not self._outputs:
            return {}
        feeds = {name: values[name] for name in self._inputs if name in values}
        self._session = self._session or self._open(feeds)
        return self._session.run(feeds)

    def _open(self, feeds: Values) -> Session:
        whole = self._owner.model
        stored = [self._stored[name] for name in self._inputs if name not in feeds]
        graph = onnx.GraphProto(
            name="stretch",
            node=self._nodes,
            input=[_typed(name, value) for name, value in feeds.items()],
            initializer=[tensor for tensor in stored if isinstance(tensor, onnx.TensorProto)],
            sparse_initializer=[tensor for tensor in stored if isinstance(tensor, onnx.SparseTensorProto)],
        )
        version = max(whole.ir_version, FREE_INITIALIZERS)
        model = onnx.ModelProto(
            graph=graph, ir_version=version, opset_import=whole.opset_import, functions=whole.functions
        )
        return open_copy(model, self._owner.path, self._outputs, self._owner.opener)


def _typed(name: str, value: Any) -> onnx.ValueInfoProto:
    is_sequence = isinstance(value, list)
    dtype = (value[0].dtype if value else np.dtype(np.float32)) if is_sequence else value.dtype
    make = helper.make_tensor_sequence_value_info if is_sequence else helper.make_tensor_value_info
    return make(name, helper.np_dtype_to_tensor_dtype(dtype), None)
