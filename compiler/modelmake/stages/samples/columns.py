"""Finds the columns that hold a model's texts, images or recordings. One is guessed only if no other fits."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from modelmake.core.base.errors import StageError, suggest
from modelmake.stage_args.samples import IMAGE_SUFFIXES
from modelmake.stages.samples.audio import AUDIO_SUFFIXES
from modelmake.stages.samples.row import Row

_NO_INPUT = re.compile(
    r"(.*_)?(labels?|ids?|idx|index|class|category|target|sentiment|split|url|lang|language)|label_.*"
)
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_NO_TEXT = re.compile(
    rf"true|false|nan|null|na|https?://\S+|[\d\W]*{_MONTH}\W*\d[\d\W]*|(?=.*\d)[\da-f-]{{16,}}", re.IGNORECASE
)


def plain(name: str) -> str:
    """A column's name without its letter case and its spacing."""
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


def find_column(names: Collection[str], wanted: str) -> str | None:
    """The column of that name, or else the first that differs from it only in letter case or spacing."""
    if wanted in names:
        return wanted
    return next((name for name in names if plain(name) == plain(wanted)), None)


def cell(row: Row, column: str) -> Any:
    """A row's value in a column. The objects of a JSON Lines file may each spell a key otherwise."""
    found = find_column(row.cells, column)
    return None if found is None else row.cells[found]


def text_columns(rows: Sequence[Row], keys: Mapping[str, str], *, answers_questions: bool) -> list[str]:
    """One column, or the two of a pair. `rows` are the first few of one source."""
    if "question_key" in keys:
        return [_named(rows, keys, "question_key"), _named(rows, keys, "context_key")]
    names = {plain(name): name for name in _names(rows)}
    if answers_questions and "primary_key" not in keys and {"question", "context"} <= names.keys():
        return [names["question"], names["context"]]
    second = [_named(rows, keys, "secondary_key")] if "secondary_key" in keys else []
    if "primary_key" in keys:
        return [_named(rows, keys, "primary_key"), *second]
    return [_guessed(rows, _is_text, "text", "primary_key", second), *second]


def image_column(rows: Sequence[Row], keys: Mapping[str, str]) -> str:
    if "image_key" in keys and not isinstance(rows[0].cells.get("image"), Path):
        return _named(rows, keys, "image_key")
    return _guessed(rows, _is_image, "images", "image_key", [])


def audio_column(rows: Sequence[Row]) -> str:
    found = [name for name in _names(rows) if _is_audio(cell(rows[0], name))]
    if len(found) != 1:
        raise StageError(
            f"{rows[0].source} has {'several columns' if found else 'no column'} of recordings.\n"
            f"Give it one, of paths that end in {', '.join(AUDIO_SUFFIXES)}."
        )
    return found[0]


def _names(rows: Sequence[Row]) -> list[str]:
    return list(dict.fromkeys(name for row in rows for name in row.cells))


def _named(rows: Sequence[Row], keys: Mapping[str, str], keyword: str) -> str:
    names, wanted = _names(rows), keys[keyword]
    if (found := find_column(names, wanted)) is None:
        raise StageError(
            f'{rows[0].source} has no column "{wanted}".{suggest(wanted, names)}\n'
            f"Set {keyword} to one of: {', '.join(names)}."
        )
    return found


def _guessed(
    rows: Sequence[Row], fits: Callable[[Any], bool], what: str, keyword: str, taken: Sequence[str]
) -> str:
    fitting = {}
    for name in _names(rows):
        values = [value for row in rows if (value := row.cells.get(name)) is not None and value != ""]
        is_free = name not in taken and (fits is _is_image or not _NO_INPUT.fullmatch(plain(name)))
        if is_free and 2 * sum(map(fits, values)) > len(values):
            fitting[plain(name)] = name
    if len(fitting) == 1:
        return next(iter(fitting.values()))
    found = f"several columns of {what}" if fitting else f"no column that looks like {what}"
    pair = " For pairs, set secondary_key too." if fitting and fits is _is_text and not taken else ""
    raise StageError(
        f"{rows[0].source} has {found}.\n"
        f"Set {keyword} to one of: {', '.join(fitting.values() or _names(rows))}.{pair}"
    )


def _is_text(value: Any) -> bool:
    if isinstance(value, list):
        return bool(value) and all(isinstance(word, str) for word in value) and _is_text(" ".join(value))
    has_words = isinstance(value, str) and re.search(r"[^\W\d_]{2}|[^\W\d_\x00-\x7f]", value) is not None
    return has_words and not _is_image(value) and not _NO_TEXT.fullmatch(value)


def _is_audio(value: Any) -> bool:
    return value.lower().endswith(AUDIO_SUFFIXES) if isinstance(value, str) else _is_image(value)


def _is_image(value: Any) -> bool:
    if isinstance(value, str):
        return value.lower().endswith(IMAGE_SUFFIXES)
    return isinstance(value, Path | bytes) or (isinstance(value, dict) and value.keys() == {"bytes", "path"})
