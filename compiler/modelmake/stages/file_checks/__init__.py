"""Checks that a downloaded or local file is the one that was meant."""
