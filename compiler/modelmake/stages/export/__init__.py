"""Stages that turn a PyTorch model into a slot graph, and check the result against that model."""
