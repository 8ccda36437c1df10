"""Export one part with the stock exporter: `python -m steps.export PART OUTPUT [OPSET]`."""

import sys

import onnx
import torch
from part import Part
from parts import PARTS


def export(part: Part, opset: int = 18) -> onnx.ModelProto:
    """18 is the exporter's lowest opset, and the only one that the stock converter can take to 17."""
    model = torch.onnx.export(
        part.module.eval(),
        tuple(part.inputs.values()),
        input_names=list(part.inputs),
        output_names=part.outputs,
        dynamic_shapes=tuple(dict(enumerate(part.dynamic)) for _ in part.inputs),
        opset_version=opset,
        verbose=False,
    ).model_proto
    # Stack traces hold line numbers. Without them, a new comment gives the same bytes.
    for node in model.graph.node:
        node.ClearField("metadata_props")
    return model


if __name__ == "__main__":
    name, output, *opset = sys.argv[1:]
    onnx.save(export(PARTS[name](), *map(int, opset)), output)
