"""Tells modelmake's own outputs from what else is in the build folder, which CMake and others use too."""

import os
from contextlib import suppress

from modelmake.core.base.hashing import StrPath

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
    if os.path.basename(path) == STATE_FOLDER or has_own_manifest(path):
        return True
    if os.path.islink(path):
        return False
    # This is asked for each file that a step looks at, so a large folder must not be listed whole.
    with suppress(OSError), os.scandir(path) as entries:
        answers = (is_output_folder(entry.path) for entry in entries)
        return next(answers, False) and all(answers)
    return False


def has_own_manifest(folder: StrPath) -> bool:
    """Whether a folder has a manifest that starts as ours do. The rest of it may be damaged."""
    with suppress(OSError), open(f"{folder}/manifest.json", "rb") as manifest:
        return _MANIFEST_START in manifest.read(64)
    return False
