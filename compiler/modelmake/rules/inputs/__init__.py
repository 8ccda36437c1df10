"""Turns what a user names (a path, a URL, a model, samples) into the inputs of actions."""
