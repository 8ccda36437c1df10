"""Quantizes an ONNX model: `fold`, then `calibrate` for static int8 or `float16` for fp16, then `narrow`.

`static` takes the place of `narrow` for static int8. `verify` checks the result.
TFLite's quantizer shares `calibration_runs` and `layer_loss`.
"""
