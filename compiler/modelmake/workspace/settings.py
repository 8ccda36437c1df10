"""Finds the workspace, and reads its settings from `[tool.modelmake]` and the environment."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from modelmake.core.base.errors import UsageError, suggest
from modelmake.core.base.frozen import frozen
from modelmake.core.base.text import file_text
from modelmake.core.base.units import parse_size
from modelmake.core.inputs.config.load import parse_toml
from modelmake.core.inputs.packages import canonical

DEFAULT_IGNORED = frozenset({"setuptools", "tqdm"})
_DEFAULTS: dict[str, Any] = {
    "build_dir": "build",
    "cache_size": "50GB",
    "ignore_packages": sorted(DEFAULT_IGNORED),
    "memory": "",
    "projects": [],
}


class NoProjectError(UsageError):
    """No workspace was found. Commands that need none catch this."""


@frozen
class Settings:
    root: Path
    build_folder: Path
    ignore_packages: frozenset[str]
    memory: int | None
    projects: tuple[str, ...]
    """Globs of the member projects' folders."""
    cache_size: int | None


def find_settings(start: Path) -> Settings:
    """Read the settings of the nearest folder upward with `[tool.modelmake]`, or else with `rules/`."""
    start = start.resolve()
    if not start.is_dir():
        raise UsageError(f"{start} is not a folder.")
    folders = (start, *start.parents)
    for folder in folders:
        if (table := settings_table(folder / "pyproject.toml")) is not None:
            return _settings(folder, table)
    for folder in folders:
        if (folder / "rules").is_dir():
            return _settings(folder, {})
    raise no_project(start)


def no_project(folder: Path) -> UsageError:
    return NoProjectError(
        f"there is no project in {folder} or above it.\n"
        "Run `compile init` to start one, or give its folder with -C."
    )


def store_bound(start: Path) -> int | None:
    """The store's size limit: the project's `cache_size`, or the default outside a project."""
    with suppress(NoProjectError):
        return find_settings(start).cache_size
    return parse_size(_DEFAULTS["cache_size"])


def settings_table(path: Path) -> Any:
    """The `[tool.modelmake]` table of a pyproject.toml, or None."""
    try:
        data = path.read_bytes()
    except OSError:
        return None
    # Another project's file is not parsed, so its mistakes stop no build. UTF-16 puts NULs between letters.
    if b"modelmake" not in data.replace(b"\0", b""):
        return None
    try:
        return parse_toml(file_text(data)).get("tool", {}).get("modelmake")
    except ValueError as error:
        raise UsageError(f"{path}: {error}") from None


def _settings(root: Path, table: Any) -> Settings:
    def refuse(message: str) -> UsageError:
        return UsageError(f"[tool.modelmake] in {root / 'pyproject.toml'}: {message}")

    if not isinstance(table, dict):
        raise refuse("it must be a table.")
    for key, value in table.items():
        if key not in _DEFAULTS:
            hint = suggest(key, _DEFAULTS) or f" The settings are: {', '.join(_DEFAULTS)}."
            raise refuse(f'unknown setting "{key}".{hint}')
        is_list = isinstance(_DEFAULTS[key], list)
        if isinstance(value, list) != is_list or not all(
            isinstance(v, str) for v in (value if is_list else [value])
        ):
            raise refuse(f"{key} must be {'a list of strings' if is_list else 'a string'}, not {value!r}.")
    values = _DEFAULTS | table
    build_folder = Path(os.path.normpath(root / os.path.expanduser(values["build_dir"])))
    if root.is_relative_to(build_folder):
        raise refuse(f'build_dir must be a folder of its own, not "{values["build_dir"]}".')
    sizes = {key: parse_size(values[key]) for key in ("memory", "cache_size")}
    for key, size in sizes.items():
        if values[key] and not size:
            raise refuse(f'{key} must be a size such as "8GB", not "{values[key]}".')
    projects = tuple(os.path.normpath(pattern) for pattern in values["projects"])
    for pattern in projects:
        if pattern.split("/")[0] in ("", ".."):
            raise refuse(f'projects must lie inside the workspace, as in "services/*", not "{pattern}".')
    ignored = frozenset(map(canonical, values["ignore_packages"]))
    return Settings(root, build_folder, ignored, sizes["memory"], projects, sizes["cache_size"])
