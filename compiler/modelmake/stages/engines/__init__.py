"""Compiles models into the runtimes' own formats, one backend a file."""
