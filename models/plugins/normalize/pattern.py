"""`(x - mean) / std` as one node. ONNX Runtime has no kernel for it, so verification runs `reference`."""

from typing import Any

import numpy as np
import onnx_graphsurgeon as gs


def get_plugin_metadata() -> dict[str, str]:
    return {"name": "normalize", "op": "Normalize", "version": "1", "namespace": "demo"}


def get_matching_subgraphs(graph: gs.Graph) -> list[dict[str, Any]]:
    pattern = gs.GraphPattern()
    centered = pattern.add("center", "Sub", inputs=[pattern.variable(), pattern.constant("mean")])
    pattern.set_output_tensors([pattern.add("scale", "Div", inputs=[centered, pattern.constant("std")])])
    return [
        {
            "inputs": [tensor.name for tensor in match.inputs],
            "outputs": [tensor.name for tensor in match.outputs],
            "attributes": {name: constant.values.item() for name, constant in match.constants.items()},
        }
        for match in pattern.match_all(graph)
        if not any(constant.shape for constant in match.constants.values())
    ]


def reference(x: np.ndarray, *, mean: float, std: float) -> np.ndarray:
    return (x - mean) / std
