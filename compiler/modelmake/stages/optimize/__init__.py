"""Folds constants and fuses nodes in a slot graph. What it would do to weights becomes recipes."""
