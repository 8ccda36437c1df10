"""The modules that fork servers import ahead of a stage. Lists that start alike share those imports."""

CUSTOM = ("modelmake.stages.custom",)
NUMPY = ("modelmake.stages.torch.checkpoint.stage",)
# This imports what nearly every ONNX stage needs, but for onnxruntime, which starts threads.
ONNX = (*NUMPY, "modelmake.stages.verify.full")
TORCH = (*ONNX, "modelmake.stages.torch.reference")
TRANSFORMERS = (*TORCH, "modelmake.stages.torch.pretrained.model")

LIBRARIES = {
    NUMPY[-1]: "numpy",
    ONNX[-1]: "onnx",
    TORCH[-1]: "torch",
    TRANSFORMERS[-1]: "transformers",
    "modelmake.stages.export.trace": "the ONNX exporter",
    "modelmake.stages.tflite.flatbuffer": "LiteRT",
    "modelmake.stages.tflite.from_torch": "litert-torch",
    "modelmake.stages.torch.adapter.peft_model": "PEFT",
    "executorch.exir": "ExecuTorch",
}
"""What each of those modules, and of those that a rule adds, spends its time importing."""
