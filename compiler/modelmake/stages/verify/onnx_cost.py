"""Estimates the operations and the memory of a run from an ONNX graph and its input shapes."""

import math
from collections.abc import Mapping

import onnx

from modelmake.stages.onnx.protos import attribute, shape_of, with_inferred_shapes
from modelmake.stages.onnx.scopes import all_graphs, all_nodes, declared_values
from modelmake.stages.verify.interface import CostEstimate, Shapes
from modelmake.stages.verify.sizes import evaluate

# An input or an output is held twice, and its comparison makes more copies.
_COPIES_IN_AND_OUT = 4
_POOLS = ("MaxPool", "AveragePool", "LpPool")
# Guesses, for where a shape cannot be inferred.
_ATTENTION_HEADS = 16
_GROWTH_OF_IMAGES = 16


def estimate_cost(model: onnx.ModelProto, shapes: Shapes) -> CostEstimate:
    known = _inferred(model, shapes)
    graph = model.graph
    weights = {tensor.name for tensor in graph.initializer}
    in_and_out = {value.name for value in (*graph.input, *graph.output)}
    elements = {name: math.prod(shape) for name, shape in known.items() if name not in weights}
    held = (n * (_COPIES_IN_AND_OUT if name in in_and_out else 1) for name, n in elements.items())
    largest = max(held, default=0)
    operations, is_defined = 0.0, True
    for node in all_nodes(graph.node):
        operands = [known.get(name) for name in node.input]
        operations += 2.0 * elements.get(node.output[0], 0) * _terms(node, operands)
        if node.op_type in _POOLS and operands[0]:
            is_defined = is_defined and _window_fits(node, operands[0])
        is_product = node.op_type in ("MatMul", "Einsum") and weights.isdisjoint(node.input)
        if node.op_type.endswith("Attention") or (is_product and node.output[0] not in known):
            largest = max(largest, attention_elements(shapes))
        if node.op_type.startswith("Conv") and node.output[0] not in known:
            largest = max(largest, _GROWTH_OF_IMAGES * sum(map(math.prod, shapes.values())))
    return CostEstimate(operations, 4.0 * largest, is_defined)


def attention_elements(shapes: Shapes) -> int:
    """A guess at the largest tensor where shapes are not known: attention over the longest input."""
    sequences = [shape[:2] for shape in shapes.values() if len(shape) in (2, 3)]
    return max((_ATTENTION_HEADS * rows * length**2 for rows, length in sequences), default=0)


def _inferred(model: onnx.ModelProto, shapes: Shapes) -> Shapes:
    """The shape of each value whose sizes can all be inferred."""
    sized = onnx.ModelProto()
    sized.CopyFrom(model)
    sizes: dict[str, int] = {}
    for value in sized.graph.input:
        for dim, size in zip(value.type.tensor_type.shape.dim, shapes.get(value.name, ()), strict=False):
            if dim.dim_param.isidentifier():
                sizes[dim.dim_param] = size
            dim.dim_value = size
    for graph in all_graphs(sized.graph):
        for value in (*graph.value_info, *graph.output):
            for dim in value.type.tensor_type.shape.dim:
                if dim.dim_param and (number := _number(dim.dim_param, sizes)) is not None:
                    dim.dim_value = number
    sized = with_inferred_shapes(sized) or sized
    known: Shapes = {}
    for graph in all_graphs(sized.graph):
        known |= {tensor.name: tuple(tensor.dims) for tensor in graph.initializer}
        for value in declared_values(graph):
            shape = shape_of(value.type)
            numbers = tuple(size for size in shape or () if isinstance(size, int))
            if shape is not None and len(numbers) == len(shape):
                known[value.name] = numbers
    return known


def _number(name: str, sizes: Mapping[str, int]) -> int | None:
    size = sizes[name] if name in sizes else evaluate(name, sizes)
    return size if size is not None and 0 <= size < 1 << 62 else None


def _terms(node: onnx.NodeProto, operands: list[tuple[int, ...] | None]) -> int:
    """How many products are summed for each element of the node's result."""
    first, second = [*operands, None, None][:2]
    if node.op_type in ("Conv", "ConvInteger", "ConvTranspose") and second:
        return math.prod(second[1:])
    if node.op_type in ("MatMul", "MatMulInteger", "MatMulNBits", "Gemm") and first:
        return first[-1]
    if node.op_type in ("LSTM", "GRU", "RNN") and second:
        return second[1] + second[2]
    return 1


def _window_fits(node: onnx.NodeProto, shape: tuple[int, ...]) -> bool:
    if attribute(node, "auto_pad", b"").startswith(b"SAME"):
        return True
    kernel = attribute(node, "kernel_shape", [])
    rank = len(kernel)
    pads, dilations = attribute(node, "pads", [0] * 2 * rank), attribute(node, "dilations", [1] * rank)
    return all(
        size + pads[axis] + pads[axis + rank] > (kernel[axis] - 1) * dilations[axis]
        for axis, size in enumerate(shape[2 : 2 + rank])
    )
