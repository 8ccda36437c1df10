"""Traces a model with dynamic dimensions, and learns what its code assumes about their sizes."""
