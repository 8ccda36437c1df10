"""Join models in a chain: `python -m steps.merge MODEL... OUTPUT`."""

import sys
from collections.abc import Iterable

import onnx


def merge(models: Iterable[onnx.ModelProto]) -> onnx.ModelProto:
    whole, *rest = (onnx.compose.add_prefix(model, f"{n}/", inplace=True) for n, model in enumerate(models))
    for part in rest:
        whole = onnx.compose.merge_models(
            whole, part, [(whole.graph.output[0].name, part.graph.input[0].name)]
        )
    return whole


if __name__ == "__main__":
    *sources, output = sys.argv[1:]
    onnx.save(merge(map(onnx.load, sources)), output)
