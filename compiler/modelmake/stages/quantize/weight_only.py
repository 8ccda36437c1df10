"""Rewrites a folded slot graph for `int4` and `int8-weights`, whose activations stay in float32."""

from collections.abc import Collection
from typing import Any

import numpy as np
from onnx import GraphProto, NodeProto, helper

from modelmake.stages.onnx.generative import is_generative
from modelmake.stages.onnx.nodes import Nodes
from modelmake.stages.onnx.protos import CONTRIBUTED, assign, use_contributed
from modelmake.stages.onnx.scopes import subgraphs
from modelmake.stages.optimize.cached_attention import fuse_cached_attention
from modelmake.stages.quantize.integers import Blocks, IntegerWeights
from modelmake.stages.quantize.linear import split_gemms
from modelmake.stages.recipes.editor import WeightEditor


def to_integer_weights(editor: WeightEditor, chosen: Collection[str], blocks: Blocks) -> None:
    """Quantize the nodes whose names are `chosen`. Each keeps its name, and its result keeps its own."""
    if is_generative(editor.model):
        fuse_cached_attention(editor)
    split_gemms(editor, editor.model.graph, chosen)
    _Rewriter(editor, chosen, blocks).rewrite(editor.model.graph)


class _Rewriter:
    def __init__(self, editor: WeightEditor, chosen: Collection[str], blocks: Blocks) -> None:
        self._editor, self._chosen, self._blocks = editor, chosen, blocks
        self._weights = IntegerWeights(editor)

    def rewrite(self, graph: GraphProto) -> None:
        new = Nodes(self._editor.model, self._editor.names)
        writers = {"MatMul": self._product, "Gather": self._embedding, "Conv": self._convolution}
        for node in graph.node:
            for body in subgraphs(node):
                self.rewrite(body)
            if node.name in self._chosen:
                writers[node.op_type](new, node)
            else:
                new.written.append(node)
        assign(graph.node, new.written)

    def _product(self, new: Nodes, node: NodeProto) -> None:
        inputs, outputs = self._editor.constants[node.input[1]].dims
        weight = self._weights.in_blocks(node.input[1], self._blocks, is_table=False)
        # Level 4 multiplies in 8-bit integers, block by block. Decoding is then about twice as fast.
        level = {"accuracy_level": 4} if is_generative(self._editor.model) else {}
        self._write(new, node, "MatMulNBits", [node.input[0], *weight], K=inputs, N=outputs, **level)

    def _embedding(self, new: Nodes, node: NodeProto) -> None:
        (rows, width), result = self._editor.constants[node.input[0]].dims, node.output[0]
        table = self._weights.in_blocks(node.input[0], self._blocks, is_table=True)
        values = new.add("Reshape", table.values, np.array([rows, -1], np.int64))
        inputs = [values, node.input[1], table.scale, table.zero_point]
        self._write(new, node, "GatherBlockQuantized", inputs, gather_axis=0, quantize_axis=1)
        if width % self._blocks.size:
            # The last block of each row is padded.
            padded = new.written[-1].output[0] = self._editor.names.fresh(f"{result}/padded")
            new.add("Slice", padded, *(np.array([number], np.int64) for number in (0, width, -1)))
            new.written[-1].output[0] = result

    def _convolution(self, new: Nodes, node: NodeProto) -> None:
        symmetric = self._blocks.symmetric
        weight = self._weights.rounded(node.input[1], signed=symmetric, symmetric=symmetric, axes=[0])
        node.input[1] = new.add("DequantizeLinear", *weight, axis=0)
        new.written.append(node)

    def _write(
        self, new: Nodes, node: NodeProto, operator: str, inputs: list[str], **attributes: Any
    ) -> None:
        attributes |= {"bits": self._blocks.bits, "block_size": self._blocks.size}
        use_contributed(self._editor.model)
        new.written.append(
            helper.make_node(
                operator, [*filter(None, inputs)], node.output, node.name, domain=CONTRIBUTED, **attributes
            )
        )
