"""Tells modelmake's own outputs from what else is in the build folder, which CMake and others use too."""

import os
from contextlib import suppress

STATE_FOLDER = ".modelmake"
_MANIFEST_START = b'"made_by": "modelmake"'


def is_output(build_folder: str, path: str) -> bool:
    """Whether a path inside the build folder is, or lies in, one of our folders."""
    while len(path) > len(build_folder):
        if is_output_folder(path):
            return True
        path = os.path.dirname(path)
    return False


def is_output_folder(path: str) -> bool:
    """Whether a path is our state folder, a target's folder, or a project's folder with only those in it."""
    if os.path.basename(path) == STATE_FOLDER:
        return True
    with suppress(OSError), open(f"{path}/manifest.json", "rb") as manifest:
        return _MANIFEST_START in manifest.read(64)
    with suppress(OSError):
        names = [] if os.path.islink(path) else os.listdir(path)
        return bool(names) and all(is_output_folder(f"{path}/{name}") for name in names)
    return False
