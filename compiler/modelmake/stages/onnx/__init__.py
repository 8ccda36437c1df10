"""Stages that read and write ONNX graphs."""
