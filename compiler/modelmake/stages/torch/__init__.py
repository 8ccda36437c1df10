"""Loads a PyTorch model and settles how it is called, for `export`, `tflite` and `engine` alike."""
