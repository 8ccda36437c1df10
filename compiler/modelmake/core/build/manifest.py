"""`manifest.json`: what a target's folder holds, what it was made from, and how it was checked.

It is the same for every build of the same inputs, so it has no time, no user and no absolute path.
"""

import json
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from modelmake.core.base.version import __version__
from modelmake.core.graph.target import TargetNode
from modelmake.core.inputs.resolution import Resolution

MANIFEST = "manifest.json"
FORMAT = 1
_MAKER = "modelmake"


def render(
    goal: TargetNode,
    facts: Mapping[str, object],
    files: Mapping[str, Mapping[str, object]],
    made_by: list[Resolution],
    verification: Mapping[str, object] | None,
    warnings: Sequence[str],
) -> bytes:
    """`facts` is the data of the goal's bundle, and `made_by` are its own actions that led to it."""
    document = {
        "format": FORMAT,
        "made_by": _MAKER,
        "target": goal.name,
        "rule": goal.rule,
        **facts,
        "files": files,
        "sources": _sources(goal, made_by),
        "tools": _tools(made_by),
        "verification": verification,
        "warnings": warnings,
    }
    return json.dumps(document, indent=2).encode() + b"\n"


def read_manifest(folder: Path) -> dict[str, Any] | None:
    """The manifest in `folder`, if there is one and modelmake wrote it."""
    with suppress(OSError, ValueError):
        document = json.loads((folder / MANIFEST).read_bytes())
        if isinstance(document, dict) and document.get("made_by") == _MAKER:
            return document
    return None


def is_damaged_manifest(folder: Path) -> bool:
    """Whether a manifest that cannot be read still starts as ours do."""
    with suppress(OSError):
        return f'"made_by": "{_MAKER}"'.encode() in (folder / MANIFEST).read_bytes()[:64]
    return False


def _sources(goal: TargetNode, made_by: list[Resolution]) -> dict[str, object]:
    files, downloads = set(), {}
    for resolution in made_by:
        for fact in resolution.inputs.values():
            if fact.kind == "pin":
                downloads[fact.name] = fact.value
            elif fact.kind in ("file", "data") and fact.name:
                files.add(fact.name)
        for read, value in resolution.read_set.items():
            if read.startswith(("module:", "file:")) and len(value) == 32:
                files.add(read.partition(":")[2])
    return {
        "targets": [source.name for source in goal.sources],
        "files": sorted({f".../{os.path.basename(name)}" if os.path.isabs(name) else name for name in files}),
        "downloads": dict(sorted(downloads.items())),
    }


def _tools(made_by: list[Resolution]) -> dict[str, str]:
    tools = {"modelmake": __version__}
    for resolution in made_by:
        for read, value in resolution.read_set.items():
            if read.startswith(("package:", "python:")) and value != "ignored":
                tools[read.partition(":")[2] or "python"] = value
    return dict(sorted(tools.items()))
