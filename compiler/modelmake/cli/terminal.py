"""Plain terminal output. Users' text stays text: no control character in it reaches the terminal."""

import json
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import TextIO

import click

from modelmake.core.base.text import printable
from modelmake.core.graph.results import SCHEMA

_NARROWEST_COLUMN = 24


json_option = click.option(
    "--json", "as_json", is_flag=True, help="Print one JSON document, and nothing else."
)


def open_closed_streams() -> None:
    """Put the null device in place of a standard stream that the caller closed, as `>&-` does.

    Otherwise the next file to be opened would get the stream's number, and with it all that is printed.
    """
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            stream = open(os.devnull, mode)  # noqa: SIM115  (it stays open to the end)
            os.set_inheritable(stream.fileno(), True)
            setattr(sys, name, stream)
            setattr(sys, f"__{name}__", stream)


def say(text: str, end: str = "\n") -> None:
    _write(sys.stdout, printable(text), end)


def note(text: str) -> None:
    _write(sys.stderr, printable(text))


def error(message: str, label: str = "error") -> None:
    note(labelled(label, message))


def labelled(label: str, message: str) -> str:
    return f"{label}: " + message.replace("\n", "\n  ")


def document(value: object) -> None:
    # Python indents with a far slower encoder, which would double the time of a large no-op.
    say(json.dumps(value, indent=2 if sys.stdout.isatty() else None))


def result(fields: Mapping[str, object], *, ok: bool = True) -> None:
    """Print the `--json` document of a command that builds nothing."""
    document({"schema": SCHEMA, "ok": ok, "error": None, **fields})


def columns(rows: Sequence[Sequence[str]], colours: Mapping[str, str] | None = None) -> None:
    """A pipe gets a line for each row. A terminal gets rows that fit it, and `colours` for such cells."""
    rows = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    room = _width() if sys.stdout.isatty() else sys.maxsize
    is_plain = not sys.stdout.isatty() or os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
    palette = {} if is_plain else colours or {}
    for row in rows:
        text = "\n".join(_fitted(row, widths, room))
        for cell in palette.keys() & row[:-1]:
            text = text.replace(cell, click.style(cell, palette[cell]), 1)
        _write(sys.stdout, text)


def _width() -> int:
    from shutil import get_terminal_size

    return get_terminal_size().columns


def _fitted(row: Sequence[str], widths: Sequence[int], room: int) -> list[str]:
    """The last cell wraps in its column. If that is too narrow, the row gives up its alignment and wraps."""
    lead = "".join(cell.ljust(width + 2) for cell, width in zip(row[:-1], widths, strict=False))
    if len(lead) + widths[-1] <= room:
        return [(lead + row[-1]).rstrip()]
    if room - len(lead) >= _NARROWEST_COLUMN:
        return wrapped(row[-1], room, first=lead, rest=" " * len(lead)) or [lead.rstrip()]
    text = "  ".join(filter(None, row)) if any(row[:-1]) else f"    {row[-1]}"
    return wrapped(text, room, rest="    ")


def wrapped(text: str, room: int, *, first: str = "", rest: str = "") -> list[str]:
    """The lines of a text that is broken only at spaces. `first` and `rest` are what the lines start with."""
    from textwrap import TextWrapper

    wrapper = TextWrapper(max(room, 1), first, rest, expand_tabs=False, replace_whitespace=False)
    wrapper.break_long_words = wrapper.break_on_hyphens = False
    return wrapper.wrap(text)


@contextmanager
def stdout_reserved() -> Iterator[None]:
    """Send to standard error whatever a rules file, or a program that it starts, would print."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)


def _write(stream: TextIO, text: str, end: str = "\n") -> None:
    encoding = stream.encoding or "utf-8"
    try:
        stream.write(text.encode(encoding, "backslashreplace").decode(encoding) + end)
        stream.flush()
    except OSError as error:
        # Later writes would fail in the same way, the report of this error among them.
        with suppress(OSError):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        # A reader may go, as `head` does. The build need not fail for that.
        if not isinstance(error, BrokenPipeError):
            raise
