"""Garbage collection: keeps a store, or a remote that is a folder, within a size and an age."""
