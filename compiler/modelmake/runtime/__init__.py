"""Loads an artifact and calls it."""
