"""Quantizes with ONNX Runtime: `fold`, then `calibrate` for static int8, then `narrow`."""
