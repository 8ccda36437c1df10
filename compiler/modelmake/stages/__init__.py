"""Stages do the work of actions, each in a worker process of its own."""
