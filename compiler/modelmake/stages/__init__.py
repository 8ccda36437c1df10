"""Stages do the work of actions, in worker processes."""
