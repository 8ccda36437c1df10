"""Gives each token its own activation scale in dynamic quantization.

DynamicQuantizeLinear has one scale for a whole tensor, and in a transformer a few tokens are many times
larger than the rest. So each row is divided by its largest value before a MatMul, and multiplied after.
"""

from collections.abc import Collection

import numpy as np
import onnx
from onnx import helper

from modelmake.stages.onnx.nodes import Nodes
from modelmake.stages.onnx.protos import assign
from modelmake.stages.onnx.scopes import Names, declared_values


def scale_rows(model: onnx.ModelProto, chosen: Collection[str], names: Names) -> None:
    """Rewrite the MatMul nodes named in `chosen` whose input may be a batch of sequences."""
    graph = model.graph
    ranks = {v.name: len(v.type.tensor_type.shape.dim) for v in declared_values(graph)}
    matrices = {tensor.name for tensor in graph.initializer if len(tensor.dims) == 2}
    new = Nodes(model, names)
    nodes = new.written

    def normalized(rows: str) -> tuple[str, str]:
        peak = new.reduce("ReduceMax", new.add("Abs", rows), -1)
        scale = new.add("Max", peak, np.array(1e-30, np.float32))
        return new.add("Div", rows, scale), scale

    done: dict[str, tuple[str, str]] = {}
    for node in graph.node:
        is_chosen = node.op_type == "MatMul" and node.name in chosen and node.input[1] in matrices
        if not is_chosen or ranks.get(node.input[0]) in (1, 2):
            nodes.append(node)
            continue
        rows, result = node.input[0], node.output[0]
        if rows not in done:
            done[rows] = normalized(rows)
        node.input[0], scale = done[rows]
        node.output[0] = names.fresh(f"{result}/MatMul")
        nodes += [node, helper.make_node("Mul", [node.output[0], scale], [result])]
    assign(graph.node, nodes)
