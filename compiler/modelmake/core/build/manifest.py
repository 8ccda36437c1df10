"""`manifest.json`: what a target's folder holds, what it was made from, and how it was checked.

It is the same for every build of the same inputs, so it has no time, no user and no absolute path.
"""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from modelmake.core.base.paths import shareable_path
from modelmake.core.base.toposort import toposort
from modelmake.core.base.version import __version__
from modelmake.core.cache.lookup import CacheLookup
from modelmake.core.graph.results import TargetResult
from modelmake.core.graph.target import TargetNode
from modelmake.core.inputs.reads import parse_read
from modelmake.core.inputs.reads.code import PackageRead
from modelmake.core.inputs.reads.files import ContentRead
from modelmake.core.settings import code_pins

MANIFEST = "manifest.json"
FORMAT = 1
_MAKER = "modelmake"
_HASH_LENGTH = 32


def render(
    target: TargetNode, lookup: CacheLookup, files: Mapping[str, object], status: TargetResult
) -> bytes:
    """The manifest of a target whose actions are resolved, with the checks and warnings of `status`."""
    paths, downloads, tools = set(), {}, {"modelmake": __version__}
    own = toposort([target.files.action], lambda a: (u for u in a.upstream if u.target == target.name))
    for action in own:
        for kind, value, name in lookup.resolved[action].inputs.values():
            if kind == "pin" and value != code_pins.EMPTY:
                downloads[name] = value
            elif kind in ("file", "data") and name:
                paths.add(name)
        for text, value in lookup.resolved[action].read_set.items():
            read = parse_read(text)
            if isinstance(read, ContentRead) and len(value) == _HASH_LENGTH:
                paths.add(read.name)
            elif isinstance(read, PackageRead) and value != "ignored":
                tools[read.name or "python"] = value
    document = {
        "format": FORMAT,
        "made_by": _MAKER,
        "target": target.name,
        "rule": target.rule,
        **lookup.resolver.data(target.files),
        "files": files,
        "sources": {
            "targets": [source.name for source in target.sources],
            "files": sorted(set(map(shareable_path, paths))),
            "downloads": dict(sorted(downloads.items())),
        },
        "tools": dict(sorted(tools.items())),
        "verification": status.verification,
        "metrics": status.metrics,
        "gates": status.gates,
        "warnings": status.warnings,
    }
    return json.dumps(document, indent=2).encode() + b"\n"


def read_manifest(folder: Path) -> dict[str, Any] | None:
    """The manifest in `folder`, if there is one and modelmake wrote it."""
    with suppress(OSError, ValueError):
        document = json.loads((folder / MANIFEST).read_bytes())
        if isinstance(document, dict) and document.get("made_by") == _MAKER:
            return document
    return None


def manifest_of(file: Path) -> dict[str, Any]:
    """The manifest that lists a file. In a package, the graphs may lie a few folders below it."""
    for folder in file.parents[:4]:
        manifest = read_manifest(folder) or {}
        if file.relative_to(folder).as_posix() in manifest.get("files", ()):
            return manifest
    return {}
