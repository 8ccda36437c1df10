"""Lays out a model, or its variants, as a client loads it."""
