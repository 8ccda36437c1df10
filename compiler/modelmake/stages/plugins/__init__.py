"""Replaces subgraphs with plugin nodes, by Polygraphy's patterns and configs, and checks the result."""
