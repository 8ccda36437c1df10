"""Keeps a store, or a remote that is a folder, within bounds."""
