"""Reads rows from CSV, TSV, JSON Lines, Parquet and text files, as people and spreadsheets save them."""

import csv
import json
import re
import sys
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from math import inf
from pathlib import Path
from typing import Any

from charset_normalizer import from_bytes
from charset_normalizer.utils import identify_sig_or_bom

from modelmake.core.base.errors import StageError
from modelmake.core.base.extras import importing_extra
from modelmake.core.worker.job import Job
from modelmake.stages.file_checks.placeholders import refuse_lfs_pointer, refuse_web_page
from modelmake.stages.samples.row import Row

_DELIMITERS = ",;\t|"
_LINES_SNIFFED = 200
_MOST_TITLES = 4

_Rows = Iterator[tuple[str, dict[str, Any]]]
"""The place of each row, such as "line 3", and its cells by column name."""


def read_table(job: Job, path: Path, label: str) -> Iterator[Row]:
    refuse_lfs_pointer(path, label)
    refuse_web_page(path, label)
    suffix = path.suffix.lower()
    classes: dict[str, list[str]] = {}
    if suffix == ".parquet":
        rows = _parquet(path, label, classes)
    else:
        lines = _lines(path, _encoding(job, path, label), label)
        if suffix == ".txt":
            rows = _plain(lines, label)
        else:
            rows = _json(lines, label) if "json" in suffix else _delimited(lines, label, suffix)
    for place, cells in rows:
        if not (row := Row(label, f"{label}, {place}", cells, path, names=classes)).is_empty:
            yield row


def _encoding(job: Job, path: Path, label: str) -> str:
    """The encoding of a text file. Warns if the file is not valid Unicode."""
    with path.open("rb") as file:
        head = file.read(4096)
    encoding = identify_sig_or_bom(head)[0] or "utf_8"
    # A few NULs do not make a file binary: fixed-width exports pad their texts with them.
    is_binary = b"\0" in head and (4 * head.count(0) > len(head) or re.search(rb"[\x01-\x08]", head))
    if encoding == "utf_8" and is_binary:
        raise StageError(f"{label} is not a text file.\nSave it as UTF-8 text.")
    try:
        with path.open(encoding=encoding) as text:
            deque(text, maxlen=0)
    except UnicodeDecodeError:
        if encoding == "utf_8" and _is_windows_1252(path):
            job.warn(f"{label} is not UTF-8, so it is read as Windows-1252, which Excel writes in the West")
            return "cp1252"
        job.warn(f"{label} has bytes that are not valid text, which are read as U+FFFD")
    return encoding


def _is_windows_1252(path: Path) -> bool:
    """Whether most lines that are not ASCII look like Windows-1252 and not like UTF-8.

    Each line is judged alone, since one bad byte would rule out UTF-8 for the whole file.
    """
    with path.open(encoding="latin-1") as file:
        lines = islice((line.encode("latin-1") for line in file if not line.isascii()), _LINES_SNIFFED)
        guesses = [from_bytes(line, threshold=inf, cp_isolation=["utf_8", "cp1252"]).best() for line in lines]
    votes = Counter(guess.encoding for guess in guesses if guess)
    return votes["cp1252"] > votes["utf_8"]


def _lines(path: Path, encoding: str, label: str) -> Iterator[str]:
    with path.open(encoding=encoding, errors="replace") as file:
        for number, line in enumerate(file, 1):
            if line.startswith("<<<<<<< "):
                raise StageError(f"{label}, line {number}: a merge conflict marker.\nResolve the conflict.")
            yield line.lstrip("\ufeff").rstrip("\x1a").replace("\0", "")


def _json(lines: Iterator[str], label: str) -> _Rows:
    """The rows of a JSON Lines file, or of a JSON file that holds one list."""
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        is_list = line.lstrip().startswith("[") and not re.match(r"\s*\[\s*[^\s{]", line)
        try:
            value = json.loads(line + "".join(lines) if is_list else line)
        except ValueError as error:
            raise StageError(
                f"{label}, line {number} is not JSON: {error}.\nWrite one whole object on each line."
            ) from error
        for position, cells in enumerate(value if is_list else [value], 1):
            place = f"item {position}" if is_list else f"line {number}"
            if not isinstance(cells, dict | str):
                raise StageError(f'{label}, {place} is no object.\nWrite each row like {{"text": "..."}}.')
            yield place, {"text": cells} if isinstance(cells, str) else cells


def _plain(lines: Iterator[str], label: str) -> _Rows:
    """The rows of a .txt file: one text a line, or a table with tabs, as spreadsheets save it."""
    first = next(lines, "")
    every = chain([first], lines)
    if "\t" in first.strip():
        return _delimited(every, label, ".tsv")
    return ((f"line {number}", {"text": line.strip()}) for number, line in enumerate(every, 1))


def _parquet(path: Path, label: str, classes: dict[str, list[str]]) -> _Rows:
    """The rows of a Parquet file. If `datasets` wrote it, `classes` gets the names of its labels."""
    with importing_extra(f"reading {label}", "pyarrow", "datasets"):
        from pyarrow import ArrowException, parquet
    try:
        with path.open("rb") as file:
            table = parquet.ParquetFile(file)
            described = json.loads((table.schema_arrow.metadata or {}).get(b"huggingface", "{}"))
            features = described.get("info", {}).get("features", {}).items()
            classes |= {name: each["names"] for name, each in features if "names" in each}
            batches = table.iter_batches(64)
            for number, cells in enumerate(chain.from_iterable(b.to_pylist() for b in batches), 1):
                yield f"row {number}", cells
    except (ArrowException, OSError) as error:
        raise StageError(f"{label} is no Parquet file, or is cut short: {error}\nWrite it again.") from error


def _delimited(lines: Iterator[str], label: str, suffix: str) -> _Rows:
    """The rows of a CSV or TSV file. `csv.Sniffer` is not used, since titles and free text mislead it."""
    csv.field_size_limit(sys.maxsize)
    head = list(islice(lines, _LINES_SNIFFED))
    delimiter = "\t" if suffix == ".tsv" else ","
    if stated := re.fullmatch(r'"?sep=(.)"?\s*', "".join(head[:1])):
        delimiter, head[0] = stated[1], "\n"
    else:
        delimiter = max(delimiter + _DELIMITERS, key=lambda candidate: _fit(head, candidate))
    width = _width(head, delimiter)
    if width == 1:
        _blank_titles(head)
    header: list[str] = []
    for number, cells in _records(chain(head, lines), delimiter, label, has_columns=width > 1):
        filled = _filled(cells)
        if not header:
            # Titles and notes above the header are narrower than the table.
            if filled >= max(width, 1) and not (cells[0].startswith("#") and len(cells[0]) > 1 and width < 2):
                header = _names(cells[:filled])
        elif filled > len(header) > 1:
            raise StageError(
                f"{label}, line {number} has {filled} cells, and the header has {len(header)}.\n"
                f"Put quotes around a text that holds {delimiter!r}."
            )
        else:
            # In a list of texts under one heading, people leave the commas unquoted.
            cells = [delimiter.join(cells[:filled])] if len(header) == 1 else cells
            row = dict(zip(header, chain((cell.strip() for cell in cells), [""] * len(header)), strict=False))
            if list(row.values()) != header:
                yield f"line {number}", row


def _blank_titles(head: list[str]) -> None:
    """Blank the title lines above a table of one column, which an empty line separates from its header."""
    words = [len(line.strip(f'"{_DELIMITERS}\n').split()) for line in head[: _MOST_TITLES + 2]]
    if words and words[0] > 1 and 0 in words:
        gap = words.index(0)
        if next(filter(None, words[gap:]), 0) == 1:
            head[:gap] = ["\n"] * gap


def _records(
    lines: Iterable[str], delimiter: str, label: str, *, has_columns: bool
) -> Iterator[tuple[int, list[str]]]:
    """Each record, with the number of its first line."""
    numbered = enumerate(lines, 1)
    for number, line in numbered:
        # Between tabs, as in GLUE's files, a quote is often just part of the text.
        if delimiter == "\t" and not _is_quoted_well(line):
            yield number, line.rstrip("\n").split("\t")
            continue
        more = chain([line], (text for _, text in numbered), [None])
        reader = csv.reader(
            _until_end(more, label, number), delimiter=delimiter, skipinitialspace=has_columns
        )
        yield number, next(reader, [])


def _until_end(lines: Iterable[str | None], label: str, start: int) -> Iterator[str]:
    """Yield lines up to None, and fail there: `csv.reader` accepts a quote that never closes."""
    for line in lines:
        if line is None:
            raise StageError(
                f"{label}, line {start} opens a quote that never closes.\nClose it, or double it."
            )
        yield line


def _is_quoted_well(line: str) -> bool:
    """Whether each cell that starts with a quote ends with its closing one, or runs on to the next line."""
    try:
        next(csv.reader([line, '"'], delimiter="\t", strict=True), None)
    except csv.Error:
        return False
    return line.count('"') % 2 == 0 or "\t" not in line.rpartition('"')[2]


def _widths(head: Sequence[str], delimiter: str) -> list[int]:
    records = csv.reader(head, delimiter=delimiter, skipinitialspace=True)
    return [width for width in map(_filled, records) if width]


def _width(head: Sequence[str], delimiter: str) -> int:
    """The number of columns in most rows, or 1 if the first rows have no header that wide."""
    widths = _widths(head, delimiter)
    common = Counter(widths).most_common(1)[0][0] if widths else 1
    records = (cells for cells in csv.reader(head, delimiter=delimiter) if _filled(cells))
    first = next((cells for cells in records if _filled(cells) >= common), [])
    # A sentence with commas in it is not a header.
    is_header = widths[:1] != [1] or all(len(cell.split()) < 4 and cell[:1] != " " for cell in first)
    return common if is_header else 1


def _fit(head: Sequence[str], delimiter: str) -> int:
    """How many rows a delimiter splits into several cells, and no more than the header has."""
    width = _width(head, delimiter)
    widths = _widths(head, delimiter)
    header = next((found for found in widths if found >= width), 1)
    return sum(1 < found <= header for found in widths) if header > 1 else 0


def _filled(cells: Sequence[str]) -> int:
    """The number of cells up to the last that holds something."""
    return next((len(cells) - back for back, cell in enumerate(reversed(cells)) if cell.strip()), 0)


def _names(cells: Sequence[str]) -> list[str]:
    """The column names in a header. An empty or repeated name gets the number of its column."""
    names: list[str] = []
    for position, cell in enumerate(cells, 1):
        name = cell.strip()
        names.append(f"{name} (column {position})".lstrip() if not name or name in names else name)
    return names
