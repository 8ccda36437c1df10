"""Convert a model to opset 17: `python -m steps.convert MODEL OUTPUT`."""

import sys

import onnx
import onnx.version_converter


def convert(model: onnx.ModelProto) -> onnx.ModelProto:
    model = onnx.version_converter.convert_version(model, 17)
    # The stock converter leaves this attribute on, though in opset 17 only ReduceSum has it.
    for node in model.graph.node:
        if node.op_type != "ReduceSum":
            for attribute in [a for a in node.attribute if a.name == "noop_with_empty_axes"]:
                node.attribute.remove(attribute)
    return model


if __name__ == "__main__":
    onnx.save(convert(onnx.load(sys.argv[1])), sys.argv[2])
