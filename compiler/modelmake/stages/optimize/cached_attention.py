"""Has a decoder's `Attention` part its heads and extend its cache by itself.

The result is standard ONNX. In ONNX Runtime it saves a dozen nodes a layer, and each head's cache is copied
by the thread that then reads it. A self-attention that is written in another way is left as it is.
"""

from typing import NamedTuple

import numpy as np
from onnx import NodeProto, helper

from modelmake.stages.onnx.nodes import Nodes
from modelmake.stages.onnx.protos import assign, attribute
from modelmake.stages.onnx.unused import drop_unused_nodes
from modelmake.stages.optimize.heads import SWAP_HEADS, HeadFinder, Heads
from modelmake.stages.recipes.editor import WeightEditor

# A causal mask, or a window, would move once the operator knows where the past ends.
_PLAIN = frozenset({"is_causal", "qk_matmul_output_mode", "scale", "softcap", "softmax_precision"})


class _Layer(NamedTuple):
    attention: NodeProto
    keys: NodeProto
    """The Concat of the past keys and the new ones."""
    values: NodeProto
    kept_rows: str
    """What the result is multiplied by, to make zeros for a query that may attend to nothing."""


def fuse_cached_attention(editor: WeightEditor) -> None:
    """Fuse each self-attention of the main graph whose keys and values are outputs."""
    graph, finder = editor.model.graph, _Finder(editor)
    layers = {node.output[0]: layer for node in graph.node if (layer := finder.layer(node))}
    if not layers:
        return
    writer = _Writer(editor, finder)
    caches = {concat.output[0] for layer in layers.values() for concat in (layer.keys, layer.values)}
    for node in graph.node:
        if layer := layers.get(node.output[0]):
            writer.write(layer, node.output[0])
        elif node.output[0] not in caches:
            writer.new.written.append(node)
    assign(graph.node, writer.new.written)
    drop_unused_nodes(graph)


class _Finder(HeadFinder):
    def __init__(self, editor: WeightEditor) -> None:
        super().__init__(editor)
        self._uses = editor.uses
        self._outputs = {value.name for value in editor.model.graph.output}

    def layer(self, last: NodeProto) -> _Layer | None:
        """The attention whose heads `last` joins again."""
        swap = (last.op_type, last.domain) == ("Reshape", "") and self._read_once(last.input[0], "Transpose")
        if not swap or attribute(swap, "perm") != SWAP_HEADS:
            return None
        result, kept_rows = swap.input[0], ""
        if (same := self._read_once(result, "Reshape")) and self.shape(same.input[0]) == self.shape(result):
            result = same.input[0]
        if (product := self._read_once(result, "Mul")) and self.shape(product.input[1])[1::2] == [1, 1]:
            result, kept_rows = product.input
        attention = self._read_once(result, "Attention")
        if not attention or len(attention.input) > 4 or len(attention.output) > 1:
            return None
        keys, values = map(self._cache, attention.input[1:3])
        if not (keys and values):
            return None
        layer = _Layer(attention, keys, values, kept_rows)
        return layer if self._fits(layer, last.output[0]) else None

    def _read_once(self, name: str, operator: str) -> NodeProto | None:
        return self.node(name, operator) if self._uses[name] == 1 else None

    def _cache(self, name: str) -> NodeProto | None:
        """The Concat that gives a cache, if that is an output which only one node reads."""
        concat = self.node(name, "Concat") if name in self._outputs and self._uses[name] == 2 else None
        return concat if concat and len(concat.input) == 2 and attribute(concat, "axis") in (2, -2) else None

    def _fits(self, layer: _Layer, joined: str) -> bool:
        """Whether each new token has a query, a key and a value, and the heads have fixed sizes."""
        attention = layer.attention
        names = attention.input[0], layer.keys.input[1], layer.values.input[1], attention.output[0]
        shapes = [self.sizes(Heads(name, SWAP_HEADS)) for name in names]
        batch, length, heads, size = shapes[-1]
        return (
            self.is_float32(joined)
            and not attribute(attention, "is_causal")
            and all(entry.name in _PLAIN for entry in attention.attribute)
            and None not in (batch, length)
            and all(s[:2] == [batch, length] and all(isinstance(n, int) for n in s[2:]) for s in shapes)
            and isinstance(heads, int)
            and isinstance(size, int)
            and self.shape(joined) == [batch, length, heads * size]
            and len(self.shape(layer.kept_rows)) in (0, 4)
        )


class _Writer:
    def __init__(self, editor: WeightEditor, finder: _Finder) -> None:
        self.new = Nodes(editor.model, editor.names)
        self._finder = finder
        self._squeezed: dict[str, str] = {}

    def write(self, layer: _Layer, result: str) -> None:
        """Write the nodes that give `result`, which is `[batch, length, heads * head_size]`."""
        new, (attention, keys, values, rows) = self.new, layer
        query, _, _, mask = [*attention.input, ""][:4]
        inputs = [self._joined(name) for name in (query, keys.input[1], values.input[1])]
        self._add_for_three_axes(
            attention,
            [*inputs, mask, keys.input[0], values.input[0]],
            q_num_heads=self._finder.shape(query)[1],
            kv_num_heads=self._finder.shape(keys.input[1])[1],
        )
        fused = new.written[-1]
        fused.output.extend([keys.output[0], values.output[0]])
        if rows:
            if rows not in self._squeezed:
                self._squeezed[rows] = new.add("Squeeze", rows, np.ones(1, np.int64))
            new.add("Mul", fused.output[0], self._squeezed[rows])
        new.written[-1].output[0] = result

    def _joined(self, name: str) -> str:
        """A value whose heads are on the second axis, as `[batch, length, heads * head_size]`."""
        finder = self._finder
        rotation = finder.node(name, "RotaryEmbedding")
        if rotation and finder.shape(rotation.input[0]) == finder.shape(name):
            inputs = [self._joined(rotation.input[0]), *rotation.input[1:]]
            return self._add_for_three_axes(rotation, inputs, num_heads=finder.shape(name)[1])
        heads = finder.heads(name, SWAP_HEADS)
        return finder.joined(Heads(name, SWAP_HEADS) if None in finder.sizes(heads) else heads, self.new)

    def _add_for_three_axes(self, node: NodeProto, inputs: list[str], **counts: object) -> str:
        """Write `node` for three axes, where it must be told its numbers of heads."""
        attributes = {entry.name: helper.get_attribute_value(entry) for entry in node.attribute}
        return self.new.add(node.op_type, *inputs, **attributes | counts)
