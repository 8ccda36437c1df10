"""Gives a layer its own copy of a weight that the quantizer could not share.

The quantizer rounds a weight once, in the form that its first reader needs, and hands that to every reader.
"""

import re
from collections.abc import Collection, Hashable, Iterator
from pathlib import Path

import onnx

from modelmake.stages.onnx.scopes import all_graphs, unused_names

_OWN = "/own"
# The places of the weights and biases that the quantizer rounds.
_PLACES = {"Gather": (0,), "MatMul": (1,), "Attention": (1,)} | dict.fromkeys(
    ("Conv", "ConvTranspose", "Gemm", "LSTM"), (1, 2)
)


def copied_from(name: str) -> str:
    """The weight that `name` is a copy of, or else `name`."""
    return re.sub(rf"{_OWN}(_\d+)?$", "", name)


def separate_weights(path: Path, chosen: Collection[str], excluded: Collection[str]) -> None:
    """Rewrite a folded model, whose weights are all in its main graph. A copy shares the data on disk."""
    model = onnx.load(path, load_external_data=False)
    main, *inner = all_graphs(model.graph)
    tensors, names = {tensor.name: tensor for tensor in main.initializer}, unused_names(main)
    copies: dict[tuple[str, Hashable], str] = {}
    first_uses: dict[str, Hashable] = {}

    def give_copy(node: onnx.NodeProto, place: int, use: Hashable, home: onnx.GraphProto) -> None:
        name = node.input[place]
        if (name, use) not in copies:
            copy = home.initializer.add()
            copy.CopyFrom(tensors[name])
            copy.name = copies[name, use] = names.fresh(name + _OWN)
        node.input[place] = copies[name, use]

    def weights_of(nodes: Collection[str]) -> Iterator[tuple[onnx.GraphProto, onnx.NodeProto, int]]:
        for graph in (main, *inner):
            for node in graph.node:
                for place, name in enumerate(node.input):
                    if node.name in nodes and name in tensors and place in _PLACES.get(node.op_type, ()):
                        yield graph, node, place

    for graph, node, place in weights_of(chosen):
        use = "MatMul" if node.op_type == "Gemm" else node.op_type
        if node.op_type == "LSTM":
            # The quantizer transposes these in place.
            give_copy(node, place, (node.name, place), graph)
        elif node.op_type == "Conv" and place == 1 and graph is not main:
            # It looks for this one only in the layer's own graph.
            give_copy(node, place, id(graph), graph)
        elif place < 2 and first_uses.setdefault(node.input[place], use) != use:
            give_copy(node, place, use, main)
    rounded = {node.input[place] for _, node, place in weights_of(chosen)}
    for _, node, place in weights_of(excluded):
        if node.input[place] in rounded:
            give_copy(node, place, "float32", main)
    path.write_bytes(model.SerializeToString())
