"""The ResNet-50 pipeline as one script with the stock libraries: the baseline of `benchmarks.pipeline`.

It exports three parts, merges them, converts to opset 17, and compares the result with torch once.
It runs in the benchmark's project folder.
"""

import sys

import numpy as np
import onnx
import onnx.version_converter
import onnxruntime
import torch
from transformers import ResNetForImageClassification

from models.head import TopK
from models.pre import Normalize


class Logits(torch.nn.Module):
    def __init__(self, folder: str) -> None:
        super().__init__()
        self.model = ResNetForImageClassification.from_pretrained(folder)

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        return self.model(pixels).logits


def export(
    module: torch.nn.Module, example: torch.Tensor, outputs: list[str], prefix: str
) -> onnx.ModelProto:
    program = torch.onnx.export(
        module.eval(),
        (example,),
        input_names=["input"],
        output_names=outputs,
        dynamic_shapes=({0: "batch"},),
        opset_version=18,
        verbose=False,
    )
    return onnx.compose.add_prefix(program.model_proto, prefix)


def main(checkpoint: str) -> None:
    images = torch.randint(0, 256, (2, 3, 224, 224), dtype=torch.uint8)
    pre, net, head = Normalize(), Logits(checkpoint), TopK(5)
    model = export(pre, images, ["output"], "pre/")
    part = export(net, pre(images), ["output"], "net/")
    model = onnx.compose.merge_models(model, part, [("pre/output", "net/input")])
    part = export(head, torch.zeros(2, 1000), ["scores", "labels"], "head/")
    model = onnx.compose.merge_models(model, part, [("net/output", "head/input")])
    model = onnx.version_converter.convert_version(model, 17)
    # The stock converter leaves this attribute on, though opset 17 does not have it.
    for node in model.graph.node:
        for attribute in [a for a in node.attribute if a.name == "noop_with_empty_axes"]:
            node.attribute.remove(attribute)
    onnx.save(model, "script.onnx")

    scores, _ = onnxruntime.InferenceSession("script.onnx").run(None, {"pre/input": images.numpy()})
    with torch.no_grad():
        np.testing.assert_allclose(scores, head(net(pre(images)))[0], atol=1e-4)


if __name__ == "__main__":
    main(sys.argv[1])
