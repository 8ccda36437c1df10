"""Runs the user's function on an ONNX model, and checks a model that takes the place of another."""
