"""Fuses scaled dot-product attention into ONNX Runtime's MultiHeadAttention.

It takes the form that PyTorch's exporters write, with the heads on the second of four axes. Anything else is
left as it is.
"""

from typing import Any, NamedTuple

import numpy as np
from onnx import NodeProto, helper, numpy_helper

from modelmake.stages.onnx.nodes import Nodes
from modelmake.stages.onnx.protos import CONTRIBUTED, assign, attribute, use_contributed
from modelmake.stages.onnx.slots import slot_of
from modelmake.stages.onnx.unused import drop_unused_nodes
from modelmake.stages.optimize.heads import SWAP_HEADS, HeadFinder, Heads
from modelmake.stages.recipes.editor import WeightEditor


class _Attention(NamedTuple):
    query: Heads
    key: Heads
    value: Heads
    scale: float
    mask: str
    """What is added to the scores."""
    kept_rows: str
    """What the result is multiplied by, to make zeros for a query that may attend to nothing."""
    scaling: NodeProto | None
    """A node that scales the scores by a number that is a weight, and so is not known."""


def fuse_attention(editor: WeightEditor) -> None:
    """Fuse each attention of the main graph."""
    graph, finder, writer = editor.model.graph, _Finder(editor), _Writer(editor)
    for node in graph.node:
        is_last = node.op_type == "Transpose" and attribute(node, "perm") == SWAP_HEADS
        if is_last and (found := finder.attention(node.input[0])):
            writer.write(found, finder, node.output[0])
        else:
            writer.new.written.append(node)
    assign(graph.node, writer.new.written)
    drop_unused_nodes(graph)


class _Finder(HeadFinder):
    def attention(self, result: str) -> _Attention | None:
        """The attention whose result, with the heads second, is `result`."""
        kept_rows = ""
        if (node := self.node(result, "Mul")) and self.shape(node.input[1])[-1:] == [1]:
            result, kept_rows = node.input
        if not (product := self.node(result, "MatMul")):
            return None
        softmax = self.node(product.input[0], "Softmax")
        if not softmax or attribute(softmax, "axis") not in (-1, 3) or len(self.shape(result)) != 4:
            return None
        scores, mask = softmax.input[0], ""
        if node := self.node(scores, "Add"):
            scores, mask = node.input
        scores, scale = self._unscaled(scores)
        if scaling := self._scaling(scores):
            scores = scaling.input[0]
        if not (pairs := self.node(scores, "MatMul")):
            return None
        (query, query_scale), (key, key_scale) = map(self._unscaled, pairs.input)
        found = _Attention(
            self.heads(query, SWAP_HEADS),
            self.heads(key, [0, 3, 1, 2]),
            self.heads(product.input[1], SWAP_HEADS),
            scale * query_scale * key_scale,
            mask,
            kept_rows,
            scaling,
        )
        return found if self._fits(found, result) else None

    def _fits(self, found: _Attention, result: str) -> bool:
        """The kernel broadcasts only the mask, and takes a scale of 0 for its default."""
        query, key, value = map(self.sizes, found[:3])
        return (
            self.is_float32(result)
            and found.scale != 0
            and query[0] is not None
            and query[0] == key[0] == value[0] == self.shape(result)[0]
            and query[2] == key[2] == value[2] == self.shape(result)[1]
            and all(isinstance(size, int) for size in (*query[2:], *key[2:], *value[2:]))
            and len(self.shape(found.kept_rows)) <= 4
        )

    def _unscaled(self, name: str) -> tuple[str, float]:
        """The value that `name` is a constant multiple of, and that multiple."""
        node = self._scaling(name)
        tensor = node and self._constants[node.input[1]]
        if (
            node
            and tensor
            and not slot_of(tensor)
            and (number := float(numpy_helper.to_array(tensor).item()))
        ):
            return node.input[0], number if node.op_type == "Mul" else 1 / number
        return name, 1.0

    def _scaling(self, name: str) -> NodeProto | None:
        """The node that gives `name` by multiplying or dividing by one constant number."""
        node = self.node(name, "Mul") or self.node(name, "Div")
        tensor = node and self._constants.get(node.input[1])
        return node if tensor and len(tensor.dims) <= 4 and set(tensor.dims) <= {1} else None


class _Writer:
    def __init__(self, editor: WeightEditor) -> None:
        self.new = Nodes(editor.model, editor.names)
        self._editor = editor
        self._transposed: dict[str, str] = {}

    def write(self, found: _Attention, finder: _Finder, result: str) -> None:
        """Write the nodes that give `result`, which is `[batch, length, heads, head_size]`."""
        new, (_, _, heads, size) = self.new, finder.sizes(found.value)
        inputs = [finder.joined(part, new) for part in found[:3]]
        if scaling := found.scaling:
            number = new.add("Reshape", scaling.input[1], np.ones(1, np.int64))
            inputs[0] = new.add(scaling.op_type, inputs[0], number)
        if found.mask:
            inputs += ["", "", self._mask(found, finder, *inputs[:2])]
        fused = self._editor.names.fresh(f"{result}/attention")
        settings: dict[str, Any] = {"domain": CONTRIBUTED, "num_heads": heads, "scale": found.scale}
        new.written.append(helper.make_node("MultiHeadAttention", inputs, [fused], **settings))
        use_contributed(self._editor.model)
        parted = new.add("Reshape", fused, np.array([0, 0, heads, size], np.int64))
        if rows := found.kept_rows:
            if rows not in self._transposed:
                in_four_axes = new.add("Expand", rows, np.ones(4, np.int64))
                self._transposed[rows] = new.add("Transpose", in_four_axes, perm=SWAP_HEADS)
            new.add("Mul", parted, self._transposed[rows])
        new.written[-1].output[0] = result

    def _mask(self, found: _Attention, finder: _Finder, query: str, key: str) -> str:
        """The mask with four axes, of which the last two have their full lengths."""
        new, shape = self.new, finder.shape(found.mask)
        lengths = [finder.sizes(part)[1] for part in found[:2]]
        if len(shape) == 4 and None not in lengths and shape[2:] == lengths:
            return found.mask
        sizes = (new.add("Gather", new.add("Shape", name), np.array([1], np.int64)) for name in (query, key))
        ones = new.constant(found.mask, np.ones(2, np.int64))
        return new.add("Expand", found.mask, new.add("Concat", ones, *sizes, axis=0))
