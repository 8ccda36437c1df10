"""Parses a YAML, JSON or TOML config into plain data, within limits."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from modelmake.core.base.errors import UsageError
from modelmake.core.base.text import decode, git_accident

MAX_BYTES = 16 << 20
MAX_DEPTH = 100
MAX_VALUES = 1_000_000

TOO_DEEP = f"it is nested more than {MAX_DEPTH} levels deep.\nFlatten it."
TOO_MANY = (
    f"it holds more than {MAX_VALUES:,} values, with any aliases expanded.\n"
    "Move bulk data to a file that the model reads."
)


def load_config(path: Path, name: str) -> dict[str, Any]:
    """The settings in a config file, sorted by name. `name` stands for it in errors."""
    try:
        parse = _PARSERS.get(path.suffix.lower())
        if parse is None:
            raise ValueError(f"a config file must end in one of {', '.join(_PARSERS)}.")
        if path.stat().st_size > MAX_BYTES:
            raise ValueError("it is larger than 16 MiB.\nMove bulk data to a file that the model reads.")
        text = decode(path.read_bytes())
        if accident := git_accident(text):
            raise ValueError(accident)
        return checked_config(parse(text) if text.strip() else None)
    except RecursionError:
        raise UsageError(f"{name}: {TOO_DEEP}") from None
    except OSError as error:
        raise UsageError(f"cannot read {name}: {error.strerror}.") from None
    except ValueError as error:
        raise UsageError(f"{name}: {error}") from None


def checked_config(value: object) -> dict[str, Any]:
    """`value` as keyword arguments, sorted by name. Raises ValueError."""
    if value is None:
        return {}
    if not isinstance(value, dict):
        raise ValueError(f"it must map names to values, but it is a {type(value).__name__}.")
    for key in value:
        if not isinstance(key, str):
            raise ValueError(f"the key {key!r} is not a name.\nIf it is meant as one, put it in quotes.")
    check_limits(value)
    return dict(sorted(value.items()))


def check_limits(value: object) -> None:
    level, count = [value], 0
    for _ in range(MAX_DEPTH + 1):
        below: list[object] = []
        for item in level:
            if isinstance(item, set):
                raise ValueError("it holds a set, whose order is not defined.\nUse a list.")
            if isinstance(item, dict | list | tuple):
                below += item.values() if isinstance(item, dict) else item
                if count + len(below) > MAX_VALUES:
                    raise ValueError(TOO_MANY)
        if not below:
            return
        level, count = below, count + len(below)
    raise ValueError(TOO_DEEP)


def parse_toml(text: str) -> dict[str, Any]:
    import tomllib

    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        message = str(error)
        if not any(words in message for words in ("Cannot overwrite", "twice", "Duplicate")):
            raise ValueError(f"it is not valid TOML: {message}.") from None
        _, _, place = message.partition("(at line ")
        line = int(place.partition(",")[0]) if place else len(text.rstrip().split("\n"))
        key = text.split("\n")[line - 1].partition("=")[0].strip()
        raise ValueError(f'line {line} has the duplicate key "{key}".\nKeep one of them.') from None


def _parse_json(text: str) -> Any:
    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        mapping = {}
        for key, value in pairs:
            if key in mapping:
                raise ValueError(f'it has the duplicate key "{key}".\nKeep one of them.')
            mapping[key] = value
        return mapping

    try:
        return json.loads(text, object_pairs_hook=unique)
    except json.JSONDecodeError as error:
        raise ValueError(f"line {error.lineno} is not valid JSON: {error.msg}.") from None


def _parse_yaml(text: str) -> Any:
    from modelmake.core.inputs.config.yaml import parse_yaml

    return parse_yaml(text)


_PARSERS: dict[str, Callable[[str], Any]] = {
    ".yaml": _parse_yaml,
    ".yml": _parse_yaml,
    ".json": _parse_json,
    ".toml": parse_toml,
}
