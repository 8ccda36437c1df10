"""Parses config files, so that a cache key holds their values and not their formatting."""
