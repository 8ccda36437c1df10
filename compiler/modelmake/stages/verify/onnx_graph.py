"""Reads from an ONNX graph what its inputs may hold, and how its outputs are computed."""

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, cached_property, partial

from onnx import NodeProto, TensorProto, numpy_helper

from modelmake.runtime.tensors import TensorSpec, epsilon
from modelmake.stages.onnx.protos import FunctionId, attribute, callee, local_functions
from modelmake.stages.onnx.scopes import all_nodes, producers_of, readers_of, subgraphs
from modelmake.stages.onnx.slots import Graph, signature
from modelmake.stages.verify.interface import Interface, Traits
from modelmake.stages.verify.onnx_cost import estimate_cost

RANKING = ("TopK", "ArgMax", "ArgMin")
# Operators that give the elements of their first input, in the same order.
_RESHAPING = {"Identity", "Reshape", "Squeeze", "Unsqueeze", "Flatten", "Cast", "CastLike"}
# Operators that give some of the elements of their first input.
_MOVING = _RESHAPING | {"Transpose", "Expand", "Tile", "Slice", "Split", "Gather", "GatherElements", "Pad"}
# Operators that do the same in a quantized model, but for rounding.
_ROUNDING = {"QuantizeLinear", "DequantizeLinear", "GatherBlockQuantized"}
_MIXING = ("MatMul", "Gemm", "Conv", "MatMulInteger", "ConvInteger", "MatMulNBits")
# Operators that an input may pass on its way to a layer, and that leave its shape as it is.
_SHAPE_KEEPING = {"Identity", "Cast", "Div", "QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear"}
RANDOM = {
    "RandomNormal",
    "RandomUniform",
    "RandomNormalLike",
    "RandomUniformLike",
    "Multinomial",
    "Bernoulli",
}
FILTERING = {"NonZero", "NonMaxSuppression", "Compress", "Unique"}
_SELECTING = FILTERING | {"Loop", "If"}
_DROPPING_NAN = {
    *("Relu", "Clip", "Max", "Min", "MaxPool", "GlobalMaxPool", "ReduceMax", "ReduceMin", "HardSigmoid"),
    *("TopK", "ArgMax", "ArgMin", "Sigmoid", "Tanh", "Erf", "Gelu", "Softmax", "LogSoftmax", "Sign"),
}
# The positions of the inputs whose values decide how much memory a run takes, or overflow any integer.
SIZING = {
    **dict.fromkeys(("Expand", "Tile", "Reshape", "Pad", "OneHot", "TopK", "Upsample", "Col2Im"), (1,)),
    **dict.fromkeys(("ConstantOfShape", "HannWindow", "HammingWindow", "BlackmanWindow"), (0,)),
    "Range": (0, 1, 2),
    "Resize": (1, 2, 3),
    "AffineGrid": (1,),
    "DFT": (1,),
    "RoiAlign": (1,),
}
_OVERFLOWING = ("Pow", "BitShift")
# Operators whose results are bounded, whatever their inputs.
_BOUNDING = {"Shape", "Size", "Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "ArgMax", "ArgMin"}
_FLOATS = {
    TensorProto.DOUBLE: "float64",
    TensorProto.FLOAT: "float32",
    TensorProto.FLOAT16: "float16",
    TensorProto.BFLOAT16: "bfloat16",
}


def ranked_axis(node: NodeProto) -> int:
    return int(attribute(node, "axis", -1 if node.op_type == "TopK" else 0))


def output_shape(output: TensorSpec, inputs: Sequence[TensorSpec]) -> tuple[int | str | None, ...] | None:
    """An output's shape, as `Traits.shape` has it.

    Exporters also name axes whose length they only failed to infer.
    """
    if output.shape is None:
        return None
    known = {size for spec in inputs for size in spec.shape or () if isinstance(size, str)} - {"?"}
    return tuple(
        size if not isinstance(size, str) or known & {size, *re.findall(r"\w+", size)} else None
        for size in output.shape
    )


class _LazyTraits(Mapping[str, Traits]):
    """Traits that are found when they are asked for. A decoder has many outputs, and one that is judged."""

    def __init__(self, finders: Mapping[str, Callable[[], Traits]]) -> None:
        self._finders = finders

    def __getitem__(self, name: str) -> Traits:
        return self._finders[name]()

    def __iter__(self) -> Iterator[str]:
        return iter(self._finders)

    def __len__(self) -> int:
        return len(self._finders)


class GraphAnalysis:
    """Derives a model's `Interface` and its outputs' `Traits` from its graph, without running it."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._main = main = graph.model.graph
        self._functions = local_functions(graph.model)
        self._constants = {tensor.name: tensor for tensor in main.initializer}
        nodes = list(all_nodes(main.node))
        self._producers, self._readers = producers_of(nodes), readers_of(nodes)
        for node in nodes:
            if node.op_type == "Constant" and (value := attribute(node, "value")) is not None:
                self._constants[node.output[0]] = value
            self._constants.update((t.name, t) for body in subgraphs(node) for t in body.initializer)

    def interface(self) -> Interface:
        described = signature(self.graph.model)["inputs"]
        inputs = [TensorSpec.described(entry) for entry in described]
        limits = {s.name: limit for s in inputs if "int" in s.dtype and (limit := self._index_limit(s.name))}
        implied = {(s.name, axis): size for s in inputs if s.shape for axis, size in self._implied_sizes(s)}
        # Counted as float32, so that a model in 8 or 16 bits is given the same cases as its source.
        weight_bytes = sum(4 * math.prod(tensor.dims) for tensor in self._main.initializer)
        deciding = cache(self._deciding_size)
        moderate = frozenset(s.name for s in inputs if s.name in deciding(as_integers="int" in s.dtype))
        cost = partial(estimate_cost, self.graph.model)
        return Interface(inputs, self.graph.dimensions, limits, implied, weight_bytes, moderate, cost)

    def traits(self) -> Mapping[str, Traits]:
        sides = signature(self.graph.model)
        inputs = [TensorSpec.described(entry) for entry in sides["inputs"]]
        outputs = map(TensorSpec.described, sides["outputs"])
        finders = {s.name: cache(partial(self._traits, s.name, output_shape(s, inputs))) for s in outputs}
        return _LazyTraits(finders)

    def ranking(self, output: str) -> NodeProto | None:
        """The TopK, ArgMax or ArgMin whose indices `output` is."""
        name, node = self._origin(output, _RESHAPING)
        return node if node and node.op_type in RANKING and name == node.output[-1] else None

    def ranked_values(self) -> list[str]:
        """The scores and the indices of each output's `ranking`."""
        nodes = filter(None, (self.ranking(value.name) for value in self._main.output))
        return [name for node in nodes for name in (node.input[0], node.output[-1])]

    def _traits(self, output: str, shape: tuple[int | str | None, ...] | None) -> Traits:
        nodes, leaves = self._ancestry(output)
        operators = {node.op_type for node in nodes}
        types = {attribute(node, "to") for node in nodes if node.op_type == "Cast"}
        types |= {value.type.tensor_type.elem_type for value in self._main.input if value.name in leaves}
        for name in leaves & self._constants.keys():
            # A weight that is only stored narrow, and cast before use, costs no precision.
            if any(user.op_type != "Cast" for user in self._readers.get(name, ())):
                types.add(self._constants[name].data_type)
        _, direct = self._origin(output, {"Identity", "Cast"})
        top_k = direct if direct and direct.op_type == "TopK" else None
        _, last = self._origin(output, _MOVING | _ROUNDING)
        return Traits(
            shape=shape,
            last_operator=last.op_type if last else None,
            periodic=bool(operators & {"Sin", "Cos", "Tan"}),
            precision=max((_FLOATS[kind] for kind in types if kind in _FLOATS), key=epsilon, default=None),
            random=any(map(self._is_random, nodes)),
            drops_nan=bool(operators & _DROPPING_NAN),
            selects=bool(operators & _SELECTING),
            picks_rows=bool(operators & FILTERING) and None in (shape or (None,)),
            follows_indices=any(n.op_type in RANKING and n.output[-1] in leaves for n in nodes),
            is_reordered=any(node.op_type == "TopK" for node in self._ancestry(output, self._mixes)[0]),
            is_ranked=top_k is not None,
            unordered_axis=ranked_axis(top_k) if top_k and not attribute(top_k, "sorted", 1) else None,
        )

    def _deciding_size(self, *, as_integers: bool) -> set[str]:
        """The values that, if they are large, could make a run huge or endless."""
        nodes = list(all_nodes(self._main.node))
        if any(node.op_type == "Loop" for node in nodes):
            return {value.name for value in self._main.input}
        pending = []
        for node in nodes:
            if (as_integers and node.op_type in _OVERFLOWING) or callee(node) in self._functions:
                pending += node.input
            pending += (node.input[at] for at in SIZING.get(node.op_type, ()) if at < len(node.input))
        found: set[str] = set()
        for name in pending:
            if name not in found:
                found.add(name)
                if (producer := self._producers.get(name)) and producer.op_type not in _BOUNDING:
                    pending += producer.input
        return found

    def _is_random(self, node: NodeProto) -> bool:
        if node.op_type == "Dropout" and len(node.input) > 2 and node.input[2]:
            return self._scalar(node.input[2]) != 0 and self._scalar(node.input[1]) != 0
        return node.op_type in RANDOM

    def _mixes(self, node: NodeProto) -> bool:
        """Whether a node is a layer, or works out the scale of a quantized layer's input."""
        if node.op_type == "ReduceMax":  # A row's scale is its largest magnitude.
            source = self._producers.get(node.input[0])
            return source is not None and source.op_type == "Abs"
        return node.op_type in (*_MIXING, "DynamicQuantizeLinear")

    def _ancestry(
        self, output: str, up_to: Callable[[NodeProto], bool] | None = None
    ) -> tuple[list[NodeProto], set[str]]:
        """The nodes that the values of `output` depend on, and the names of all that they read."""
        nodes: list[NodeProto] = []
        called: set[FunctionId] = set()
        seen, pending = set(), [output]
        while pending:
            name = pending.pop()
            if name in seen:
                continue
            seen.add(name)
            node = self._producers.get(name)
            if node is None or (up_to and up_to(node)):
                continue
            if node.op_type in ("Shape", "Size") and not self._may_be_selected:
                continue
            nodes.append(node)
            pending += [*node.input, *(value.name for body in subgraphs(node) for value in body.output)]
        for node in nodes:  # The list grows, so that calls within functions are followed too.
            if (key := callee(node)) in self._functions and key not in called:
                called.add(key)
                nodes += all_nodes(self._functions[key].node)
        return nodes, seen

    @cached_property
    def _may_be_selected(self) -> bool:
        """Whether any shape can depend on values. If not, the shape of a random tensor is not random."""
        return any(node.op_type in _SELECTING for node in self._producers.values())

    def _origin(self, name: str, through: set[str]) -> tuple[str, NodeProto | None]:
        """The value that `name` comes from by way of the operators `through`, and the node that gives it."""
        for _ in range(len(self._producers)):  # The bound is for an invalid graph, which may have a cycle.
            node = self._producers.get(name)
            if node is None or node.op_type not in through:
                break
            name = node.input[0]
        return name, self._producers.get(name)

    def _scalar(self, name: str) -> float | None:
        tensor = self._constants.get(self._origin(name, _RESHAPING)[0])
        if tensor is None or tensor.data_location == tensor.EXTERNAL or math.prod(tensor.dims) != 1:
            return None
        return float(numpy_helper.to_array(tensor).item())

    def _weight_shape(self, name: str) -> list[int] | None:
        origin, node = self._origin(
            name, {"Identity", "Cast", "CastLike", "DequantizeLinear", "QuantizeLinear"}
        )
        if origin in self._constants:
            return list(self._constants[origin].dims)
        if node and node.op_type == "Transpose" and (shape := self._weight_shape(node.input[0])):
            return [shape[axis] for axis in attribute(node, "perm") or reversed(range(len(shape)))]
        return None

    def _index_limit(self, name: str) -> int | None:
        """The fewest rows of the tables that the values of input `name` index."""
        limits = []
        seen, pending = set(), [(name, 0)]
        while pending:
            name, offset = pending.pop()
            if name in seen:
                continue
            seen.add(name)
            for node in self._readers.get(name, ()):
                position, operator = list(node.input).index(name), node.op_type
                if operator in ("Gather", "GatherElements", "GatherND") and position == 1:
                    if shape := self._weight_shape(node.input[0]):
                        limits.append(shape[attribute(node, "axis", 0)] - offset)
                elif operator == "GatherBlockQuantized" and position == 1:
                    # The table is packed, but its scales have a row for each of its own.
                    if shape := self._weight_shape(node.input[2]):
                        limits.append(shape[attribute(node, "gather_axis", 0)] - offset)
                elif operator == "OneHot" and position == 0:
                    limits.append(int(self._scalar(node.input[1]) or 0) - offset)
                elif operator == "Add" and (addend := self._scalar(node.input[1 - position])) is not None:
                    pending.append(
                        (node.output[0], offset + max(int(addend), 0) if math.isfinite(addend) else 0)
                    )
                elif _passes_on(node, position):
                    pending += [(result, offset) for result in node.output]
        return min((limit for limit in limits if limit > 0), default=None)

    def _implied_sizes(self, spec: TensorSpec) -> Iterator[tuple[int, int]]:
        names = [spec.name]
        for name in names:
            for node in self._readers.get(name, ()):
                if node.input[:1] != [name]:
                    continue
                if node.op_type in _SHAPE_KEEPING:
                    names += [result for result in node.output[:1] if result not in names]
                elif node.op_type == "MatMulNBits":
                    yield len(spec.shape or ()) - 1, attribute(node, "K")
                elif len(node.input) > 1 and (shape := self._weight_shape(node.input[1])):
                    if node.op_type in ("Conv", "ConvInteger"):
                        yield 1, shape[1] * attribute(node, "group", 1)
                    elif node.op_type in ("MatMul", "MatMulInteger"):
                        yield len(spec.shape or ()) - 1, shape[max(len(shape) - 2, 0)]
                    elif node.op_type == "Gemm" and not attribute(node, "transA", 0):
                        yield 1, shape[attribute(node, "transB", 0)]


def _passes_on(node: NodeProto, position: int) -> bool:
    """Whether the elements of the input at `position` reach the node's outputs as they are."""
    if node.op_type == "Where":
        return position > 0
    return node.op_type == "Concat" or (position == 0 and node.op_type in _MOVING)
