"""Chooses the nodes to quantize, and knows what users call them."""

import math
import re
from collections.abc import Collection, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import TypeAlias

import onnx

from modelmake.core.errors import StageError, suggest
from modelmake.stages.onnx.protos import attribute
from modelmake.stages.onnx.scopes import all_nodes

Layers: TypeAlias = Mapping[str, Sequence[str]]
"""For each node, by name, what its weights were called before they were folded."""

# Their integer kernels can give floats, which spares logits and attention a rounding.
FLOAT_RESULTS = ("Gemm", "MatMul")
_CONVOLUTIONS = ("Conv", "ConvTranspose")
_WEIGHTED = {
    "int8-dynamic": ("Conv", "Gemm", "MatMul", "LSTM", "Attention"),
    "int8": (*_CONVOLUTIONS, "Gemm", "MatMul"),
}
# Between convolutions these run on integers too. Elsewhere they would only lose precision, or meet a mask.
_FOLLOWING = ("Relu", "Clip", "MaxPool", "AveragePool", "GlobalAveragePool", "Add", "Concat")
# A smaller table is more likely to hold anchors or class values than embeddings.
_LEAST_EMBEDDING = 1024
# Tables of positions and token types save little, and have outliers that one scale serves badly.
_LEAST_SHARE = 0.05


def weighted_nodes(graph: onnx.GraphProto, mode: str, excluded: Collection[str] = ()) -> list[onnx.NodeProto]:
    """The nodes whose float32 weights `mode` can store as 8-bit integers."""
    weights = {t.name: t.dims for t in graph.initializer if t.data_type == t.FLOAT}
    least_table = max(_LEAST_EMBEDDING, _LEAST_SHARE * sum(map(math.prod, weights.values())))

    def has_weight(node: onnx.NodeProto) -> bool:
        if node.op_type == "Gather":
            table = weights.get(node.input[0], ())
            return len(table) == 2 and math.prod(table) >= least_table
        return node.op_type in _WEIGHTED[mode] and node.input[1] in weights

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


def takes_channel_scales(node: onnx.NodeProto, graph: onnx.GraphProto) -> bool:
    """The quantizer would give them to other weights too, and then it fails, or the kernels do."""
    if node.op_type == "ConvTranspose":
        return bool(attribute(node, "group", 1) == 1)
    return node.op_type != "MatMul" or any(
        tensor.name == node.input[1] and len(tensor.dims) == 2 for tensor in graph.initializer
    )


def excluded_nodes(graph: onnx.GraphProto, layers: Layers, patterns: Sequence[str]) -> set[str]:
    aliases = {node.name: _aliases(node, layers) for node in all_nodes(graph.node)}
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
        excluded |= matched
    return excluded


def _aliases(node: onnx.NodeProto, layers: Layers) -> set[str]:
    names = {node.name, node.op_type}
    for weight in layers.get(node.name, ()):
        # With or without the prefix that a merge gave it.
        for spelling in (weight, re.sub(r"^(K\d+-)+", "", weight)):
            words = spelling.split(".")
            names.update(".".join(words[:end]) for end in range(1, len(words) + 1))
    return names
