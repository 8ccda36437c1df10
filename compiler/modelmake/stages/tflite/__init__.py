"""Converts models to TFLite, and quantizes them. It imports nothing, so that `compile setup` starts fast."""
