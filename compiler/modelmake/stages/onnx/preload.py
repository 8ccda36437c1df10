"""What nearly every ONNX stage needs. onnxruntime starts threads, so it is imported after the fork."""

import modelmake.stages.verify.full  # noqa: F401
