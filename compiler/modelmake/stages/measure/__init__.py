"""Measures a model's metrics and its latency, for its gates."""
