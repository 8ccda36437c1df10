"""Runs the actions that have no cached result, on this machine or on a cluster."""
