"""The folded model for the check of a weight-only model, without transposed copies of its weights.

Those would double a large model in the store, and only the check would read them.
"""

import math
from collections import Counter
from copy import deepcopy

import onnx

from modelmake.stages.onnx.in_place import LARGE_WEIGHT
from modelmake.stages.onnx.protos import attribute, keep, transpose_weight
from modelmake.stages.onnx.scopes import all_graphs, all_nodes
from modelmake.stages.recipes.writer import Recipes


def untransposed(folded: onnx.ModelProto, recipes: Recipes) -> onnx.ModelProto:
    """A model for ONNX Runtime whose products read each weight as its source has it, if one is large."""
    reads = Counter(name for node in all_nodes(folded.graph.node) for name in node.input)
    reads.update(value.name for graph in all_graphs(folded.graph) for value in graph.output)
    reads.subtract(node.input[1] for node in _products(folded))
    originals = {
        tensor.name: original
        for tensor in folded.graph.initializer
        if tensor.data_type == tensor.FLOAT and len(tensor.dims) == 2 and not reads[tensor.name]
        if (original := recipes.transpose_of(tensor))
    }
    if all(math.prod(original.dims) < LARGE_WEIGHT for original in originals.values()):
        return folded
    model = deepcopy(folded)
    for tensor in model.graph.initializer:
        if (name := tensor.name) in originals:
            tensor.CopyFrom(originals[name])
            tensor.name = name
    for node in _products(model):
        if node.input[1] in originals:
            transpose_weight(model, node)
    keep(model.graph.value_info, lambda value: value.name not in originals)
    return model


def _products(model: onnx.ModelProto) -> list[onnx.NodeProto]:
    """The nodes that multiply by their second input as it is."""
    nodes = (node for node in all_nodes(model.graph.node) if not node.domain)
    return [node for node in nodes if node.op_type in ("MatMul", "Gemm") and not attribute(node, "transB", 0)]
