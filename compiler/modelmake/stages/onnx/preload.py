"""What nearly every ONNX stage needs. onnxruntime starts threads, so it is imported after the fork."""

import modelmake.stages.onnx.slots  # noqa: F401
