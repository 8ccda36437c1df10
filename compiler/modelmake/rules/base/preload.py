"""The modules that fork servers import ahead of a stage. Lists that start alike share those imports."""

CUSTOM = ("modelmake.stages.custom",)
NUMPY = ("modelmake.stages.torch.checkpoint.stage",)
# This imports what nearly every ONNX stage needs, but for onnxruntime, which starts threads.
ONNX = (*NUMPY, "modelmake.stages.verify.full")
TORCH = (*ONNX, "modelmake.stages.torch.reference")
TRANSFORMERS = (*TORCH, "modelmake.stages.torch.pretrained.model")
