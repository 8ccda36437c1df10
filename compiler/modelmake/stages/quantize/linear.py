"""Gives linear layers the one form that quantizers take: `x @ W`, with `W` a constant."""

from collections.abc import Collection

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, helper

from modelmake.stages.onnx.nodes import Nodes
from modelmake.stages.onnx.protos import assign, attribute, keep, shape_of
from modelmake.stages.onnx.scopes import all_graphs, all_nodes, declared_values, subgraphs
from modelmake.stages.recipes.editor import WeightEditor
from modelmake.stages.recipes.stored import Result


class LinearLayers:
    """Rewrites the Gemm and MatMul nodes of a folded model. A weight that several read is derived once."""

    def __init__(self, editor: WeightEditor) -> None:
        self._editor = editor
        self._derived: dict[tuple[str, bool, float], str] = {}
        self._shapes = {
            v.name: shape_of(v.type) for g in all_graphs(editor.model.graph) for v in declared_values(g)
        }

    def fold_gemm_attributes(self) -> None:
        """Move each Gemm's `transB`, `alpha` and `beta` into its constant operands.

        ONNX Runtime's quantizer drops `beta`, and its integer kernel applies `alpha` to the bias too.
        """
        for node in all_nodes(self._editor.model.graph.node):
            if node.op_type != "Gemm":
                continue
            for place, factor, flag in ((1, "alpha", "transB"), (2, "beta", "")):
                if place < len(node.input) and self._is_weight(name := node.input[place]):
                    is_transposed = bool(attribute(node, flag))
                    node.input[place] = self._scaled(name, is_transposed, attribute(node, factor, 1.0))
                    keep(node.attribute, lambda entry, gone=(factor, flag): entry.name not in gone)

    def put_weights_last(self, graph: GraphProto) -> None:
        """Turn `W @ x` into the transpose of `xᵀ @ Wᵀ`, where the rank of `x` is known."""
        editor, new = self._editor, Nodes(self._editor.model, self._editor.names)
        for node in graph.node:
            for body in subgraphs(node):
                self.put_weights_last(body)
            weight, operand = node.input[:2] if node.op_type == "MatMul" and not node.domain else ("", "")
            is_first = self._is_weight(weight) and len(editor.constants[weight].dims) == 2
            if not is_first or operand in editor.constants or not (shape := self._shapes.get(operand)):
                new.written.append(node)
                continue
            node.input[:] = operand, self._scaled(weight, True, 1.0)
            if len(shape) == 1:
                new.written.append(node)
                continue
            result, order = node.output[0], [*range(len(shape) - 2), len(shape) - 1, len(shape) - 2]
            node.input[0] = new.add("Transpose", operand, perm=order)
            node.output[0] = editor.names.fresh(f"{result}/transposed")
            new.written += [node, helper.make_node("Transpose", node.output, [result], perm=order)]
        assign(graph.node, new.written)

    def _is_weight(self, name: str) -> bool:
        return name in self._editor.constants and self._editor.constants[name].data_type == TensorProto.FLOAT

    def _scaled(self, name: str, is_transposed: bool, factor: float) -> str:
        editor, key = self._editor, (name, is_transposed, factor)
        if key not in self._derived:
            tensor = editor.constants[name]
            if is_transposed:
                result = Result(editor.names.fresh(f"{name}.T"), tensor.data_type, tensor.dims[::-1])
                editor.add(editor.recipes.apply(NodeProto(op_type="Transpose"), [tensor], [result]))
                name = result.name
            if factor != 1:
                result = Result.like(editor.constants[name], f"{name}.scaled")
                (name,) = editor.derive("scale", [name], [result], factor=factor)
            self._derived[key] = name
        return self._derived[key]


def split_gemms(editor: WeightEditor, graph: GraphProto, chosen: Collection[str]) -> None:
    """Make each chosen Gemm a MatMul of the same name, and an Add. Its attributes must have been folded."""
    new = Nodes(editor.model, editor.names)
    for node in graph.node:
        for body in subgraphs(node):
            split_gemms(editor, body, chosen)
        if node.op_type != "Gemm" or node.name not in chosen:
            new.written.append(node)
            continue
        rows, bias, result = node.input[0], "".join(node.input[2:]), node.output[0]
        if attribute(node, "transA"):
            rows = new.add("Transpose", rows)
        product = editor.names.fresh(f"{result}/MatMul") if bias else result
        new.written.append(helper.make_node("MatMul", [rows, node.input[1]], [product], node.name))
        if bias and (beta := attribute(node, "beta", 1.0)) != 1:
            bias = new.add("Mul", bias, np.array(beta, np.float32))
        if bias:
            new.written.append(helper.make_node("Add", [product, bias], [result]))
    assign(graph.node, new.written)
