"""Decides whether a stored result can be used, explains why not, and collects garbage."""
