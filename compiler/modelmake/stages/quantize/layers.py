"""Chooses the nodes to quantize, and knows what users call them."""

import math
import re
from collections.abc import Collection, Container, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import onnx

from modelmake.core.base.errors import StageError, suggest
from modelmake.stage_args.quantize import WEIGHT_BITS
from modelmake.stages.onnx.origins import Origin
from modelmake.stages.onnx.protos import CONTRIBUTED, attribute, read_tensor
from modelmake.stages.onnx.scopes import all_nodes

Layers: TypeAlias = Mapping[str, Sequence[Any]]
"""An encoded `Layer` for each node of a folded graph that has other names than its own."""

# ONNX Runtime's quantizer adds these to a value's name.
INTEGERS, SCALE, ZERO_POINT = "_quantized", "_scale", "_zero_point"
# Operators whose integer kernels can give floats, which spares logits and attention a rounding.
FLOAT_RESULTS = ("Gemm", "MatMul")
_CONVOLUTIONS = ("Conv", "ConvTranspose")
WITH_BIAS = (*_CONVOLUTIONS, "Gemm")
_WEIGHTED = {
    "int8-dynamic": ("Conv", "Gemm", "MatMul", "LSTM", "Attention"),
    "int8": (*_CONVOLUTIONS, "Gemm", "MatMul"),
    "int8-weights": ("Conv", "Gemm", "MatMul"),
    "int4": ("Gemm", "MatMul"),
    "fp16": (*_CONVOLUTIONS, "Gemm", "MatMul", "LSTM", "Attention"),
}
# The operators of ONNX and of ONNX Runtime that read or make quantized values.
_QUANTIZED = re.compile(r".*[Qq]uantize.*|.*Integer.*|Q(Linear.*|Attention|Gemm)|MatMulNBits")
# Between convolutions these run on integers too. Elsewhere they would only lose precision, or meet a mask.
_FOLLOWING = ("Relu", "Clip", "MaxPool", "AveragePool", "GlobalAveragePool", "Add", "Concat")
# A smaller table is more likely to hold anchors or class values than embeddings.
_LEAST_EMBEDDING = 1024
# Tables of positions and token types save little, and have outliers that one scale serves badly.
_LEAST_SHARE = 0.05
# In blocks, each with a scale, a table of this size is worth quantizing in a model of any size.
_LARGE_EMBEDDING = 1 << 20


class Layer(NamedTuple):
    """The other names of a folded node."""

    weights: tuple[str, ...] = ()
    """The names of the layer's weights in the model that is being quantized."""
    origin: Origin = Origin()

    @classmethod
    def of(cls, node: onnx.NodeProto, layers: Layers) -> "Layer":
        if node.name not in layers:
            return cls()
        weights, origin = layers[node.name]
        return cls(tuple(weights), Origin.decode(origin))

    def encode(self) -> list[Any]:
        return [list(self.weights), self.origin.encode()]


def is_quantized(graph: onnx.GraphProto) -> bool:
    return any(_QUANTIZED.fullmatch(node.op_type) for node in all_nodes(graph.node))


def weighted_nodes(graph: onnx.GraphProto, mode: str, excluded: Collection[str] = ()) -> list[onnx.NodeProto]:
    """The nodes whose float32 weights `mode` can store as integers. For "fp16", the same kinds of layer."""
    weights = {t.name: t.dims for t in graph.initializer if t.data_type == t.FLOAT and 0 not in t.dims}
    least_table = max(_LEAST_EMBEDDING, _LEAST_SHARE * sum(map(math.prod, weights.values())))
    if in_blocks := mode in WEIGHT_BITS:
        least_table = min(least_table, _LARGE_EMBEDDING)

    def has_weight(node: onnx.NodeProto) -> bool:
        if node.domain != (CONTRIBUTED if node.op_type == "Attention" else ""):
            return False
        if node.op_type == "Gather":
            table = weights.get(node.input[0], ())
            is_by_row = not in_blocks or attribute(node, "axis", 0) in (0, -2)
            return len(table) == 2 and math.prod(table) >= least_table and is_by_row
        if node.op_type not in _WEIGHTED[mode] or node.input[1] not in weights:
            return False
        if node.op_type == "Attention":
            # Its integer form takes no bias for the scores, and heads of one size only.
            return not any(node.input[5:]) and not attribute(node, "qkv_hidden_sizes")
        if node.op_type == "LSTM":
            return node.input[2] in weights and not attribute(node, "layout")
        return not in_blocks or node.op_type == "Conv" or len(weights[node.input[1]]) == 2

    # Only the main graph is calibrated.
    nodes = graph.node if mode == "int8" else all_nodes(graph.node)
    return [node for node in nodes if has_weight(node) and node.name not in excluded]


def static_nodes(graph: onnx.GraphProto, excluded: Collection[str] = ()) -> list[onnx.NodeProto]:
    """The weighted nodes, and those between convolutions."""
    chosen = weighted_nodes(graph, "int8", excluded)
    integers = {node.output[0] for node in chosen if node.op_type in _CONVOLUTIONS}
    for node in graph.node:
        operands = node.input[:1] if node.op_type == "Clip" else node.input
        if node.op_type in _FOLLOWING and node.name not in excluded and integers.issuperset(operands):
            chosen.append(node)
            integers.add(node.output[0])
    return chosen


def selection(nodes: Sequence[onnx.NodeProto]) -> dict[str, Any]:
    """The quantizer's keywords for quantizing just these nodes."""
    return {
        "nodes_to_quantize": {node.name for node in nodes},
        "op_types_to_quantize": sorted({node.op_type for node in nodes}),
        "use_external_data_format": True,
    }


def clip_bounds(
    node: onnx.NodeProto, tensors: Mapping[str, onnx.TensorProto], folder: Path
) -> tuple[float, float] | None:
    """The lowest and the highest that a Relu or a Clip gives. None if they are computed as the model runs."""
    if node.op_type == "Relu":
        return 0, math.inf
    names = [*node.input[1:], "", ""][:2]
    if any(name and name not in tensors for name in names):
        return None
    low, high = (
        float(read_tensor(tensors[name], folder).item()) if name else default
        for name, default in zip(names, (-math.inf, math.inf), strict=True)
    )
    return low, high


def takes_channel_scales(node: onnx.NodeProto, matrices: Container[str]) -> bool:
    """Whether a node's weight may have a scale for each channel. The quantizer does not check that."""
    if node.op_type == "ConvTranspose":
        return bool(attribute(node, "group", 1) == 1)
    return node.op_type != "MatMul" or node.input[1] in matrices


def layer_name(node: onnx.NodeProto, layers: Layers, parts: Mapping[str, str]) -> str:
    """The name that a person is likeliest to know a node by, among those that `exclude` takes."""
    origin = Layer.of(node, layers).origin
    name = origin.layer() or origin.node
    return origin.in_part(name, parts) if name else node.name


def excluded_nodes(
    graph: onnx.GraphProto, layers: Layers, patterns: Sequence[str], parts: Mapping[str, str] | None = None
) -> set[str]:
    """The names of the nodes that `patterns` match. `parts` names a merge's parts by their positions."""
    if not patterns:
        return set()
    aliases = {node.name: _aliases(node, layers, parts or {}) for node in all_nodes(graph.node)}
    excluded: set[str] = set()
    for pattern in patterns:
        matched = {
            node
            for node, names in aliases.items()
            if any(n == pattern or fnmatchcase(n, pattern) for n in names)
        }
        if not matched:
            raise StageError(
                f'exclude: nothing in the model is called "{pattern}".'
                f"{suggest(pattern, sorted(set().union(*aliases.values())))}\n"
                "Name a node, an operator, a weight or a module, or use a glob."
            )
        is_in_part = any(pattern.startswith(f"{part}:") for part in (parts or {}).values())
        excluded |= matched
        if is_in_part:
            excluded |= _sharing_weights(graph, matched)
    return excluded


def _sharing_weights(graph: onnx.GraphProto, names: Collection[str]) -> set[str]:
    """The layers that share a weight with those in `names`, as do those of a part that is merged twice."""
    nodes = weighted_nodes(graph, "int8")
    weights = {node.name: node.input[0 if node.op_type == "Gather" else 1] for node in nodes}
    kept = {weight for name, weight in weights.items() if name in names}
    return {name for name, weight in weights.items() if weight in kept}


def _aliases(node: onnx.NodeProto, layers: Layers, parts: Mapping[str, str]) -> set[str]:
    weights, origin = Layer.of(node, layers)
    own = {origin.node, *_modules([*origin.weights, origin.scope() or ""])} - {""}
    return {
        node.name,
        node.op_type,
        # A file that was merged elsewhere has no origins, but its default prefixes are plain to see.
        *_modules([*weights, *(re.sub(r"^(K\d+-)+", "", weight) for weight in weights)]),
        *own,
        *(origin.prefix + name for name in own),
        *(origin.in_part(name, parts) for name in (*own, node.op_type)),
    }


def _modules(paths: Sequence[str]) -> set[str]:
    """Each dotted path, and the modules that it lies in."""
    steps = [path.split(".") for path in paths]
    return {".".join(words[:end]) for words in steps for end in range(1, len(words) + 1)}
