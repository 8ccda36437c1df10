"""The modules that fork servers import ahead of a stage. Lists that start alike share those imports."""

CUSTOM = ("modelmake.stages.custom",)
NUMPY = ("modelmake.stages.export.checkpoint.stage",)
ONNX = (*NUMPY, "modelmake.stages.onnx.preload")
TORCH = (*ONNX, "modelmake.stages.export.reference")
