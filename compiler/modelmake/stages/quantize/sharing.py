"""Gives a layer its own copy of a weight that the static quantizer could not share.

The quantizer rounds a weight once, in the form that its first reader needs, and hands that to every reader.
"""

import re
from collections.abc import Collection, Iterator
from pathlib import Path

import onnx

from modelmake.stages.onnx.scopes import Names, all_nodes, unused_names

_OWN = "/own"
# The places of the weights and biases that the quantizer rounds.
_PLACES = {"Gather": (0,), "MatMul": (1,)} | dict.fromkeys(("Conv", "ConvTranspose", "Gemm"), (1, 2))


def copy_name(name: str, names: Names) -> str:
    """A name for a copy of a weight."""
    return names.fresh(name + _OWN)


def copied_from(name: str) -> str:
    """The weight that `name` is a copy of, or else `name`."""
    return re.sub(rf"{_OWN}(_\d+)?$", "", name)


def separate_weights(path: Path, chosen: Collection[str], excluded: Collection[str]) -> None:
    """Rewrite a folded model, whose weights are all in its main graph. A copy shares the data on disk."""
    model = onnx.load(path, load_external_data=False)
    graph = model.graph
    tensors, names = {tensor.name: tensor for tensor in graph.initializer}, unused_names(graph)
    copies: dict[tuple[str, str], str] = {}
    first_uses: dict[str, str] = {}

    def give_copy(node: onnx.NodeProto, place: int, use: str) -> None:
        name = node.input[place]
        if (name, use) not in copies:
            copy = graph.initializer.add()
            copy.CopyFrom(tensors[name])
            copy.name = copies[name, use] = copy_name(name, names)
        node.input[place] = copies[name, use]

    def weights_of(nodes: Collection[str]) -> Iterator[tuple[onnx.NodeProto, int]]:
        for node in all_nodes(graph.node):
            for place, name in enumerate(node.input):
                if node.name in nodes and name in tensors and place in _PLACES.get(node.op_type, ()):
                    yield node, place

    for node, place in weights_of(chosen):
        use = "MatMul" if node.op_type == "Gemm" else node.op_type
        if place < 2 and first_uses.setdefault(node.input[place], use) != use:
            give_copy(node, place, use)
    rounded = {node.input[place] for node, place in weights_of(chosen)}
    for node, place in weights_of(excluded):
        if node.input[place] in rounded:
            give_copy(node, place, "float32")
    path.write_bytes(model.SerializeToString())
