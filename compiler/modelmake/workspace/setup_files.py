"""The files that hold a workspace's settings, or decide which packages a fresh machine installs."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from modelmake.core.base.text import file_text
from modelmake.core.inputs.config.load import parse_toml
from modelmake.core.inputs.packages import canonical, installed
from modelmake.workspace.change import Change

_NAMES = (
    "pyproject.toml",
    ".python-version",
    "environment.y*ml",
    "constraints*.txt",
    "requirements",
    "requirements*.txt",
    "requirements*.in",
    "uv.lock",
    "poetry.lock",
    "pdm.lock",
    "pixi.lock",
    "Pipfile.lock",
    "pylock*.toml",
)
_INSTALLERS = ("uv", "poetry", "pdm", "pixi", "hatch", "rye", "pip-tools", "conda", "conda-lock", "unidep")
_BUILD_BACKENDS = ("setuptools", "setuptools_scm", "flit", "maturin", "scikit-build", "meson-python")
_DESCRIPTIVE = frozenset(
    {"description", "readme", "authors", "maintainers", "license", "license-files", "keywords", "classifiers"}
    | {"urls", "homepage", "repository", "documentation"}
)
# These count only once the project is itself installed, since a step can then ask for them.
_IDENTITY = frozenset({"name", "version", "scripts", "gui-scripts", "entry-points", "plugins"})
# A change to `projects` shows in the declarations.
_HARMLESS_SETTINGS = frozenset({"cache_size", "memory", "projects"})


def changed_setup_files(change: Change, folder: Path) -> Iterator[str]:
    """Those of a folder's set-up files whose change can matter."""
    relative = os.path.relpath(folder, change.root)
    for path in (path for name in _NAMES for path in change.matching(f"{relative}/{name}")):
        if os.path.basename(path) == "pyproject.toml":
            matters = change.alters(path, _pyproject_parts, may_be_absent=True)
        else:
            matters = not path.endswith((".txt", ".in")) or change.alters(path, _requirements)
        if matters:
            yield path


def _requirements(data: bytes) -> list[str]:
    lines = (re.sub(r"(^|\s)#.*", "", line).strip() for line in file_text(data).splitlines())
    return list(filter(None, lines))


def _pyproject_parts(data: bytes) -> dict[str, Any]:
    """What can alter a build. Code that reads another tool's table has a read of the file."""
    document = parse_toml(file_text(data))
    tools = _table(document.pop("tool", {}))
    parts = document | {f"tool.{name}": tools.get(name) for name in (*_INSTALLERS, *_BUILD_BACKENDS)}
    for name in ("project", "tool.poetry"):
        table = _table(parts.get(name) or {})
        is_installed = canonical(str(table.get("name"))) in installed().folders
        parts[name] = _without(table, _DESCRIPTIVE if is_installed else _DESCRIPTIVE | _IDENTITY)
    parts["tool.modelmake"] = _without(_table(tools.get("modelmake", {})), _HARMLESS_SETTINGS)
    return {name: part for name, part in parts.items() if part}


def _table(value: object) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ValueError("a table is expected.")
    return value


def _without(table: dict[str, Any], keys: frozenset[str]) -> dict[str, Any]:
    return {key: value for key, value in table.items() if key not in keys}
