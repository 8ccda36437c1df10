"""Translates the condition of an ONNX If into a formula in the sizes of the model's dynamic dimensions."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, helper, numpy_helper

from modelmake.runtime.tensors import Array
from modelmake.stages.onnx.protos import attribute, constant_tensor, shape_of, with_inferred_shapes
from modelmake.stages.onnx.scopes import (
    all_graphs,
    all_initializers,
    all_nodes,
    declared_values,
    producers_of,
)
from modelmake.stages.verify import formulas
from modelmake.stages.verify.formulas import Call, Formula, call

_MOST_ELEMENTS = 64
_UNARY: dict[str, Callable[[Formula], Formula]] = {
    "Not": partial(call, formulas.negate),
    "Neg": partial(call, formulas.subtract, 0),
    "Abs": partial(call, formulas.absolute),
    "Floor": partial(call, formulas.floor),
    "Ceil": partial(call, formulas.ceiling),
    "Sqrt": lambda a: call(formulas.power, a, 0.5),
}
_BINARY: dict[str, Callable[[Formula, Formula], Formula]] = {
    "Add": partial(call, formulas.add),
    "Sub": partial(call, formulas.subtract),
    "Mul": partial(call, formulas.multiply),
    "Pow": partial(call, formulas.power),
    **dict.fromkeys(("Min", "And"), partial(call, formulas.minimum)),
    **dict.fromkeys(("Max", "Or"), partial(call, formulas.maximum)),
    "Xor": lambda a, b: call(formulas.negate, call(formulas.equal, a, b)),
    "Equal": partial(call, formulas.equal),
    "Less": partial(call, formulas.less),
    "Greater": lambda a, b: call(formulas.less, b, a),
    "LessOrEqual": lambda a, b: call(formulas.negate, call(formulas.less, b, a)),
    "GreaterOrEqual": lambda a, b: call(formulas.negate, call(formulas.less, a, b)),
}
_REDUCTIONS = {"ReduceProd": "Mul", "ReduceSum": "Add", "ReduceMin": "Min", "ReduceMax": "Max"}
# A value is held as a flat vector, so these change nothing.
_RESHAPING = ("Identity", "Reshape", "Squeeze", "Unsqueeze")


class _UntranslatableError(Exception):
    """The value is not a scalar or a vector that is computed from sizes with known operators."""


class Conditions:
    """Translates the conditions of a model's If nodes, given a formula for each axis of each input."""

    def __init__(self, model: onnx.ModelProto, inputs: Mapping[str, Sequence[Formula]]) -> None:
        self._inputs = inputs
        model = with_inferred_shapes(model) or model
        graphs = all_graphs(model.graph)
        self._producers = producers_of(all_nodes(model.graph.node))
        self._stored = all_initializers(model.graph)
        # Sibling subgraphs may each have a value of the same name.
        counts = Counter(name for g in graphs for node in g.node for name in node.output)
        counts.update(tensor.name for g in graphs for tensor in g.initializer)
        self._ambiguous = {name for name, count in counts.items() if name and count > 1}
        self._types = {v.name: v.type for g in graphs for v in declared_values(g)}
        self._named_sizes = {
            declared: size
            for name, sizes in inputs.items()
            for declared, size in zip(self._declared_shape(name) or (), sizes, strict=False)
            if isinstance(declared, str) and declared.isidentifier()
        }
        self._values: dict[str, Array] = {}

    def formula(self, name: str) -> Formula | None:
        """The formula of the scalar `name`, or None if it cannot be translated."""
        try:
            result: Formula = self._value(name).item()
        except (_UntranslatableError, ValueError, IndexError, TypeError, RecursionError) as error:
            print(f'The condition "{name}" is not a formula in sizes: {error}')
            return None
        return result

    def _value(self, name: str) -> Array:
        if name in self._ambiguous:
            raise _UntranslatableError(f'several values are named "{name}"')
        if name not in self._values:
            node = self._producers.get(name)
            if node and node.op_type != "Constant":
                self._values[name] = np.array(self._computed(node), object).ravel()
            else:
                self._values[name] = _constant(constant_tensor(node) if node else self._stored.get(name))
        return self._values[name]

    def _computed(self, node: NodeProto) -> object:
        kind = node.op_type
        if kind == "Shape":
            return self._shape(node.input[0])[attribute(node, "start", 0) : attribute(node, "end")]
        if kind == "Size":
            return reduce(_BINARY["Mul"], [1, *self._shape(node.input[0])])
        if kind in _RESHAPING:
            return self._value(node.input[0])
        if kind in ("Cast", "CastLike"):
            return [_cast(value, self._dtype(node.output[0])) for value in self._value(node.input[0])]
        if any(len(self._declared_shape(name) or ()) > 1 for name in node.input):
            raise _UntranslatableError(f"{kind} is applied to a matrix")
        operands = [self._value(name) for name in node.input if name]
        if kind in _UNARY:
            return [_UNARY[kind](value) for value in operands[0]]
        if kind in _BINARY:
            return reduce(np.frompyfunc(_BINARY[kind], 2, 1), operands)
        if kind in _REDUCTIONS and not attribute(node, "noop_with_empty_axes", 0):
            return reduce(_BINARY[_REDUCTIONS[kind]], operands[0])
        if kind == "Div":
            quotients = np.frompyfunc(partial(call, formulas.divide), 2, 1)(*operands)
            return [_cast(value, self._dtype(node.output[0])) for value in quotients]
        if kind == "Mod" and not attribute(node, "fmod", 0):
            return np.frompyfunc(partial(call, formulas.remainder), 2, 1)(*operands)
        if kind == "Where":
            return np.frompyfunc(partial(call, formulas.choose), 3, 1)(*operands)
        if kind == "Concat":
            return np.concatenate(operands)
        if kind == "Gather":
            return operands[0][_numbers(operands[1])]
        if kind == "Slice" and len(operands) == len(node.input) >= 3:
            (start,), (end,), *rest = map(_numbers, operands[1:])
            return operands[0][start : end : rest[1][0] if len(rest) > 1 else 1]
        raise _UntranslatableError(f"it uses {kind}")

    def _shape(self, name: str) -> list[Formula]:
        """The size of each axis. One that is not known gets a name of its own, which no dimension has."""
        if name in self._inputs:
            return list(self._inputs[name])
        if name in self._ambiguous or (declared := self._declared_shape(name)) is None:
            raise _UntranslatableError(f'the rank of "{name}" is not known')
        known = (formulas.parse(str(size), self._named_sizes) for size in declared)
        return [f"size of {name} on {axis}" if size is None else size for axis, size in enumerate(known)]

    def _declared_shape(self, name: str) -> Sequence[int | str | None] | None:
        if name in self._stored:
            return list(self._stored[name].dims)
        return shape_of(self._types[name]) if name in self._types else None

    def _dtype(self, name: str) -> np.dtype:
        if name not in self._types or not (code := self._types[name].tensor_type.elem_type):
            raise _UntranslatableError(f'the type of "{name}" is not known')
        return np.dtype(helper.tensor_dtype_to_np_dtype(code))


def _constant(tensor: TensorProto | None) -> Array:
    if tensor is None or tensor.data_location == tensor.EXTERNAL or math.prod(tensor.dims) > _MOST_ELEMENTS:
        raise _UntranslatableError("it reads an input or a weight")
    array = numpy_helper.to_array(tensor)
    if not np.isfinite(array).all():
        raise _UntranslatableError("a constant is not finite")
    return np.array(array.ravel().tolist(), object)


def _cast(value: Formula, dtype: np.dtype) -> Formula:
    if dtype.kind == "b":
        return call(formulas.negate, call(formulas.equal, value, 0))
    return call(formulas.truncate, value) if dtype.kind in "iu" else value


def _numbers(indices: Array) -> list[int]:
    if any(isinstance(index, str | Call) for index in indices):
        raise _UntranslatableError("an index depends on a size")
    return [int(index) for index in indices]
