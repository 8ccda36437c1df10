"""Parses a YAML, JSON or TOML config into plain data, within limits."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from modelmake.core.base.errors import UsageError
from modelmake.core.base.text import file_text
from modelmake.core.inputs.config.limits import MAX_BYTES, TOO_DEEP, check_limits


def load_config(path: Path, name: str, data: bytes | None = None) -> dict[str, Any]:
    """The settings in a config file, or in `data` in its place, sorted by name. Errors call it `name`."""
    try:
        parse = _PARSERS.get(path.suffix.lower())
        if parse is None:
            raise ValueError(f"a config file must end in one of {', '.join(_PARSERS)}.")
        if data is None and path.stat().st_size > MAX_BYTES:
            raise ValueError("it is larger than 16 MiB.\nMove bulk data to a file that the model reads.")
        return _as_keywords(parse(path.read_bytes() if data is None else data))
    except RecursionError:
        raise UsageError(f"{name}: {TOO_DEEP}") from None
    except OSError as error:
        raise UsageError(f"cannot read {name}: {error.strerror}.") from None
    except ValueError as error:
        raise UsageError(f"{name}: {error}") from None


def _as_keywords(value: object) -> dict[str, Any]:
    """Check that a parsed config can be passed as keyword arguments, and sort it by name."""
    if value is None:
        return {}
    if not isinstance(value, dict):
        raise ValueError(f"it must map names to values, but it is a {type(value).__name__}.")
    for key in value:
        if not isinstance(key, str):
            raise ValueError(f"the key {key!r} is not a name.\nIf it is meant as one, put it in quotes.")
    check_limits(value)
    return dict(sorted(value.items()))


def parse_toml(text: str) -> dict[str, Any]:
    """Parse TOML. Raises ValueError, which names a duplicate key where tomllib gives only its line."""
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


def _parse_json(data: bytes) -> Any:
    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        mapping = {}
        for key, value in pairs:
            if key in mapping:
                raise ValueError(f'it has the duplicate key "{key}".\nKeep one of them.')
            mapping[key] = value
        return mapping

    try:
        return json.loads(data, object_pairs_hook=unique)
    except (json.JSONDecodeError, UnicodeDecodeError) as error:
        if not file_text(data).strip():
            return None
        raise ValueError(f"it is not valid JSON: {error}.") from None


def _parse_yaml(data: bytes) -> Any:
    from modelmake.core.inputs.config.yaml import parse_yaml

    return parse_yaml(data)


_PARSERS: dict[str, Callable[[bytes], Any]] = {
    ".yaml": _parse_yaml,
    ".yml": _parse_yaml,
    ".json": _parse_json,
    ".toml": lambda data: parse_toml(file_text(data)),
}
