"""`x * sigmoid(alpha * x)` as ONNX Runtime's own QuickGelu, whose kernel verification runs."""

from collections.abc import Iterator
from typing import Any

import onnx_graphsurgeon as gs


def get_plugin_metadata() -> dict[str, str]:
    return {"name": "quick_gelu", "op": "QuickGelu", "domain": "com.microsoft"}


def get_matching_subgraphs(graph: gs.Graph) -> list[dict[str, Any]]:
    return [
        {"inputs": [x.name], "outputs": [node.outputs[0].name], "attributes": {"alpha": alpha.values.item()}}
        for node in graph.nodes
        for x, gate in _factors(node)
        for sigmoid in gate.inputs
        if sigmoid.op == "Sigmoid"
        for scaling in sigmoid.inputs[0].inputs
        for scaled, alpha in _factors(scaling)
        if scaled is x and isinstance(alpha, gs.Constant) and not alpha.shape
    ]


def _factors(node: gs.Node) -> Iterator[tuple[gs.Tensor, gs.Tensor]]:
    """The two factors of a product, in either order."""
    if node.op == "Mul":
        first, second = node.inputs
        yield from ((first, second), (second, first))
