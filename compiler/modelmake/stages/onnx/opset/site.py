"""An adapter's interface: the node that it converts, and the means to write others in its place."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import onnx

from modelmake.runtime.tensors import Array
from modelmake.stages.onnx.opset.graph_builder import GraphBuilder
from modelmake.stages.onnx.opset.schemas import Blocked, attribute_value, defaults, formal_types, type_text
from modelmake.stages.onnx.protos import shape_of

DIALECT = 21
"""The opset in which adapters write new nodes. Each is converted to the target in its turn."""

END = 2**63 - 1
"""Stands for the end of an axis in a Slice."""

FLOATS = (
    onnx.TensorProto.FLOAT16,
    onnx.TensorProto.BFLOAT16,
    onnx.TensorProto.FLOAT,
    onnx.TensorProto.DOUBLE,
)

Operand: TypeAlias = "Value | Array | Sequence[float] | float | None"


@dataclass(frozen=True, eq=False)
class Value:
    """A value of the graph. Arithmetic on it writes nodes."""

    site: "Site"
    name: str

    @property
    def type(self) -> onnx.TypeProto:
        return self.site.scope.types.get(self.name) or onnx.TypeProto()

    @property
    def dtype(self) -> int:
        """The element type, or 0 if that is not known."""
        return int(self.type.tensor_type.elem_type)

    @property
    def dims(self) -> list[int | str | None] | None:
        """The declared shape. Sizes may be stale, so use them only where a wrong one would fail loudly."""
        return shape_of(self.type)

    @property
    def constant(self) -> Array | None:
        return self.site.scope.constant(self.name)

    def known_dtype(self) -> int:
        if not self.dtype:
            raise Blocked("the type of an input is needed, and the model does not tell it")
        return self.dtype

    def known_rank(self) -> int:
        if (dims := self.dims) is None:
            raise Blocked("the rank of an input is needed, and the model does not tell it")
        return len(dims)

    def known_length(self) -> int:
        """How many axes or sizes a list of them holds."""
        if self.dims is None or not isinstance(length := (self.dims or [1])[0], int):
            raise Blocked("the length of a list of axes or sizes is needed, and the model does not tell it")
        return length

    def op(self, operator: str, *others: Operand, **attributes: Any) -> "Value":
        return self.site.op(operator, self, *others, **attributes)

    def cast(self, dtype: int) -> "Value":
        return self if dtype == self.dtype else self.op("Cast", to=dtype)

    def cast_like(self, other: "Value") -> "Value":
        return self.cast(other.dtype) if other.dtype else self.op("CastLike", other)

    def size(self, axis: int) -> "Value":
        """The length of one axis, as a scalar."""
        return self.op("Shape").op("Gather", axis)

    def positions(self, axis: int) -> "Value":
        """0, 1, 2 and so on, for the length of one axis."""
        return self.site.op("Range", 0, self.size(axis), 1)

    def along(self, axis: int, rank: int) -> "Value":
        """A vector, shaped to broadcast along one of `rank` axes."""
        after = rank - 1 - axis % rank
        return self.op("Unsqueeze", range(1, after + 1)) if after else self

    def where(self, then: Operand, otherwise: Operand) -> "Value":
        return self.op("Where", then, otherwise)

    def reshape(self, shape: Operand) -> "Value":
        """A zero in `shape` is a length, as in numpy."""
        return self.op("Reshape", shape, allowzero=1)

    def __add__(self, other: Operand) -> "Value":
        return self.op("Add", other)

    def __sub__(self, other: Operand) -> "Value":
        return self.op("Sub", other)

    def __rsub__(self, other: Operand) -> "Value":
        return self.site.op("Sub", other, self)

    def __mul__(self, other: Operand) -> "Value":
        return self.op("Mul", other)

    def __truediv__(self, other: Operand) -> "Value":
        return self.op("Div", other)

    def __mod__(self, other: Operand) -> "Value":
        return self.op("Mod", other)

    def __lt__(self, other: Operand) -> "Value":
        return self.op("Less", other)

    def __gt__(self, other: Operand) -> "Value":
        return self.op("Greater", other)

    def __and__(self, other: Operand) -> "Value":
        return self.op("And", other)

    def __or__(self, other: Operand) -> "Value":
        return self.op("Or", other)

    def __invert__(self) -> "Value":
        return self.op("Not")


@dataclass
class Site:
    """A node on its way to the opset `target`. It is a private copy, valid for the operator's `version`."""

    node: onnx.NodeProto
    version: int
    target: int
    scope: GraphBuilder
    stem: str
    """New names start with this."""
    place: Callable[[onnx.NodeProto, int, GraphBuilder], None]
    """Converts a node that is written for some opset, and adds the result to a scope."""

    def __getitem__(self, index: int) -> Value:
        if (value := self.optional(index)) is None:
            raise Blocked(f"its input {index} is missing")
        return value

    def optional(self, index: int) -> Value | None:
        name = self.node.input[index] if index < len(self.node.input) else ""
        return Value(self, name) if name else None

    @property
    def inputs(self) -> list[Value | None]:
        return [self.optional(index) for index in range(len(self.node.input))]

    @property
    def output(self) -> Value:
        """The first output, for what is declared of it."""
        return Value(self, self.node.output[0])

    def gives(self, index: int) -> bool:
        return index < len(self.node.output) and bool(self.node.output[index])

    @property
    def attributes(self) -> dict[str, Any]:
        """The attributes that the node sets, without defaults."""
        return {attribute.name: attribute_value(attribute) for attribute in self.node.attribute}

    def get(self, name: str, absent: Any = None) -> Any:
        """An attribute, or its default, or `absent`."""
        given = next((attribute for attribute in self.node.attribute if attribute.name == name), None)
        attribute = given or defaults(self.node.op_type, self.version).get(name)
        return attribute_value(attribute) if attribute else absent

    def pop(self, name: str, absent: Any = None) -> Any:
        value = self.get(name, absent)
        for attribute in [attribute for attribute in self.node.attribute if attribute.name == name]:
            self.node.attribute.remove(attribute)
        return value

    def set(self, **attributes: Any) -> None:
        for name, value in attributes.items():
            self.pop(name)
            self.node.attribute.append(onnx.helper.make_attribute(name, value))

    def set_inputs(self, *operands: Operand) -> None:
        self.node.input[:] = self._input_names(self.node.op_type, operands)

    def literal(self, value: Array | Sequence[float] | float, like: Value | None = None) -> Value:
        """A constant of the type of `like`, or else of its own: int64 or float32 for Python's numbers."""
        array = np.asarray(value)
        if like is not None and like.dtype:
            array = array.astype(onnx.helper.tensor_dtype_to_np_dtype(like.dtype))
        elif array.dtype == np.float64 and not isinstance(value, np.ndarray):
            array = array.astype(np.float32 if array.size else np.int64)
        tensor = onnx.numpy_helper.from_array(array)
        key = tensor.SerializeToString()
        if key not in self.scope.literals:
            self.scope.literals[key] = self.op("Constant", value=tensor).name
        constant = Value(self, self.scope.literals[key])
        return constant if like is None else constant.cast_like(like)

    def vector(self, *parts: Value | int) -> Value:
        """The int64 scalars and vectors `parts`, end to end."""
        flat = [[p] if isinstance(p, int) else p.op("Unsqueeze", [0]) if p.dims == [] else p for p in parts]
        return self.op("Concat", *flat, axis=0)

    def op(self, operator: str, *operands: Operand, **attributes: Any) -> Value:
        return self.ops(1, operator, *operands, **attributes)[0]

    def ops(
        self, count: int, operator: str, *operands: Operand, opset: int = DIALECT, **attributes: Any
    ) -> list[Value]:
        """Write a node with `count` outputs. Graphs among its attributes must be in the target opset."""
        inputs = self._input_names(operator, operands, opset)
        outputs = [self.scope.names.fresh(f"{self.stem}/{operator}") for _ in range(count)]
        node = onnx.helper.make_node(operator, inputs, outputs, outputs[0], **attributes)
        self.scope.infer(node, opset)
        self.place(node, opset, self.scope)
        return [Value(self, name) for name in outputs]

    def subgraph(self, write: Callable[..., Sequence[Value]], *types: onnx.TypeProto) -> onnx.GraphProto:
        """The graph that `write` makes, when it is called with a value of each of `types`."""
        outer = self.scope
        graph = onnx.GraphProto(name=outer.names.fresh(f"{self.stem}/body"))
        for kind in types:
            graph.input.add(
                name=outer.names.fresh(f"{graph.name}/input"), type=kind if type_text(kind) else None
            )
        self.scope = GraphBuilder(graph, outer.names, outer)
        try:
            results = write(*(Value(self, value.name) for value in graph.input))
            for value in [value.op("Identity") for value in results]:
                graph.output.add(name=value.name, type=value.type if type_text(value.type) else None)
            graph.node.extend(self.scope.nodes)
        finally:
            self.scope = outer
        return graph

    def _input_names(self, operator: str, operands: Sequence[Operand], opset: int = DIALECT) -> list[str]:
        """A plain number takes the type of the operand with which it shares a type variable."""
        formal = formal_types(operator, opset)[0]
        paired = [(formal[min(index, len(formal) - 1)], operand) for index, operand in enumerate(operands)]
        typed = {variable: operand for variable, operand in reversed(paired) if isinstance(operand, Value)}
        names = [
            "" if o is None else o.name if isinstance(o, Value) else self.literal(o, typed.get(variable)).name
            for variable, o in paired
        ]
        while names and not names[-1]:
            names.pop()
        return names


def tensor_type(dtype: int, dims: Sequence[int | str | None] | None) -> onnx.TypeProto:
    """The type of a tensor of this rank. Its sizes are left open, since declared ones may be stale."""
    return onnx.helper.make_tensor_type_proto(dtype, None if dims is None else [None] * len(dims))
