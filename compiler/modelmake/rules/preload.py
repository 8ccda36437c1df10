"""The modules that fork servers import ahead of a stage. Sets that start alike share their imports."""

ONNX = ("modelmake.stages.onnx.preload",)
TORCH = (*ONNX, "modelmake.stages.export.reference")
