"""Rewrites a folded slot graph for `int8-dynamic`, with the operators of ONNX Runtime's quantizer."""

from collections.abc import Collection, Sequence

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, helper

from modelmake.stages.onnx.nodes import Nodes
from modelmake.stages.onnx.protos import CONTRIBUTED, assign, keep, use_contributed
from modelmake.stages.onnx.scopes import subgraphs
from modelmake.stages.quantize.integers import Integers, IntegerWeights
from modelmake.stages.quantize.linear import split_gemms
from modelmake.stages.quantize.rows import scale_rows
from modelmake.stages.recipes.editor import WeightEditor


def to_dynamic_int8(
    editor: WeightEditor, chosen: Collection[str], *, per_channel: bool, portable: bool
) -> None:
    """Quantize the nodes whose names are `chosen`. Each keeps its name, and its result keeps its own."""
    if per_channel:
        scale_rows(editor.model, chosen, editor.names)
    split_gemms(editor, editor.model.graph, chosen)
    _Rewriter(editor, chosen, per_channel, portable).rewrite(editor.model.graph)


class _Rewriter:
    def __init__(
        self, editor: WeightEditor, chosen: Collection[str], per_channel: bool, portable: bool
    ) -> None:
        self._editor, self._chosen, self._per_channel = editor, chosen, per_channel
        self._weights = IntegerWeights(editor)
        # Without VNNI, x86 sums unsigned times signed bytes in 16 bits, and overflows. Unsigned is safe.
        self._signed = not portable

    def rewrite(self, graph: GraphProto) -> None:
        new = Nodes(self._editor.model, self._editor.names)
        activations: dict[str, Integers] = {}
        for node in graph.node:
            for body in subgraphs(node):
                self.rewrite(body)
            if node.name not in self._chosen:
                new.written.append(node)
            elif node.op_type == "Gather":
                self._embedding(new, node)
            elif node.op_type == "LSTM":
                self._lstm(new, node)
            else:
                if node.input[0] not in activations:
                    activations[node.input[0]] = self._activation(new, node.input[0])
                write = self._attention if node.op_type == "Attention" else self._product
                write(new, node, activations[node.input[0]])
        assign(graph.node, new.written)

    def _activation(self, new: Nodes, name: str) -> Integers:
        results = Integers(*(self._editor.names.fresh(f"{name}/{part}") for part in Integers._fields))
        new.written.append(helper.make_node("DynamicQuantizeLinear", [name], results))
        return results

    def _matrix(self, name: str) -> Integers:
        by_column = self._per_channel and len(self._editor.constants[name].dims) == 2
        return self._weights.rounded(
            name, signed=self._signed, symmetric=self._signed, axes=[1] if by_column else []
        )

    def _product(self, new: Nodes, node: NodeProto, rows: Integers) -> None:
        """A MatMul or a Conv."""
        name, bias, result = node.input[1], "".join(node.input[2:]), node.output[0]
        # ConvInteger takes one zero point for all channels, and is no faster on signed weights.
        weight = self._matrix(name) if node.op_type == "MatMul" else self._weights.rounded(name)
        node.op_type += "Integer"
        node.input[:] = rows.values, weight.values, rows.zero_point, weight.zero_point
        node.output[0] = self._editor.names.fresh(f"{result}/integers")
        new.written.append(node)
        sums = new.add("Cast", node.output[0], to=TensorProto.FLOAT)
        scaled = new.add("Mul", sums, new.add("Mul", rows.scale, weight.scale))
        if bias:
            shape = np.array([-1, *[1] * (len(self._editor.constants[name].dims) - 2)], np.int64)
            new.add("Add", scaled, new.add("Reshape", bias, shape))
        new.written[-1].output[0] = result

    def _embedding(self, new: Nodes, node: NodeProto) -> None:
        table, result = self._weights.rounded(node.input[0]), node.output[0]
        node.input[0], node.output[0] = table.values, self._editor.names.fresh(f"{result}/integers")
        dequantize = helper.make_node(
            "DequantizeLinear", [node.output[0], table.scale, table.zero_point], [result]
        )
        new.written += [node, dequantize]

    def _lstm(self, new: Nodes, node: NodeProto) -> None:
        # The kernel takes one zero point for all channels.
        axes = [0, 1] if self._per_channel else [0]
        first, recurrent = (
            self._weights.rounded(name, signed=self._signed, symmetric=True, axes=axes, order=[0, 2, 1])
            for name in node.input[1:3]
        )
        inputs = [node.input[0], first.values, recurrent.values, *_padded(node.input, 8)[3:]]
        keep(node.attribute, lambda entry: entry.name != "layout")
        self._contributed(new, node, "DynamicQuantizeLSTM", [*inputs, *first[1:], *recurrent[1:]])

    def _attention(self, new: Nodes, node: NodeProto, rows: Integers) -> None:
        weight, (_, _, bias, mask, past) = self._matrix(node.input[1]), _padded(node.input, 5)
        inputs = [rows.values, weight.values, bias, rows.scale, weight.scale, mask]
        self._contributed(new, node, "QAttention", [*inputs, rows.zero_point, weight.zero_point, past])

    def _contributed(self, new: Nodes, node: NodeProto, operator: str, inputs: Sequence[str]) -> None:
        node.op_type, node.domain, node.input[:] = operator, CONTRIBUTED, inputs
        use_contributed(self._editor.model)
        new.written.append(node)


def _padded(names: Sequence[str], count: int) -> list[str]:
    return [*names, *[""] * count][:count]
