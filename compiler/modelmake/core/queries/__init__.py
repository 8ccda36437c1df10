"""Answers questions about a build without running it."""
