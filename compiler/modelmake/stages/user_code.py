"""Loads the user's code, with the native file readers of ML libraries watched."""

from typing import Any


def load(reference: str) -> Any:
    """The object that "file.py:name" or "package.module:name" refers to."""
    import importlib
    import runpy

    place, _, name = reference.rpartition(":")
    return (
        runpy.run_path(place)[name]
        if place.endswith(".py")
        else getattr(importlib.import_module(place), name)
    )


def is_user_file(filename: str) -> bool:
    """Whether a frame or a code object with this file name is the user's, and not a library's or ours."""
    return not any(part in filename for part in ("site-packages", "/lib/python3", "/modelmake/", "<"))
