"""Takes this machine's paths out of a text that is stored and shared."""

import os
import re
from pathlib import Path

from modelmake.core.worker.protocol import WorkRequest


def portable(text: str, request: WorkRequest) -> str:
    """Make paths in the workspace relative, and cut the action's other paths down to their last part.

    Only known folders are looked for, since a name such as "/head/Conv" need not be a path.
    """
    for folder in (request.scratch.parent, request.log_folder, request.store_folder):
        text = _replace(rf"{re.escape(str(folder))}/(?:\S*/)?", ".../", text)
    for value in request.values.values():
        paths = value if isinstance(value, list) else [value]
        for path in paths:
            if isinstance(path, Path) and not path.is_relative_to(request.root):
                from_project = os.path.relpath(path.parent, request.root / request.project)
                for parent in (str(path.parent), from_project):
                    text = _replace(rf"{re.escape(parent)}/(?={re.escape(path.name)})", ".../", text)
    return _replace(f"{re.escape(str(request.root))}/", "", text)


def _replace(start_of_path: str, replacement: str, text: str) -> str:
    return re.sub(rf"(?<![\w./-]){start_of_path}", replacement, text)
