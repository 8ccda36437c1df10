"""Parts of error messages and warnings: lists of names, and lines of the model's code."""

import linecache
import os
import re
import sys
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cache
from traceback import walk_stack, walk_tb
from types import FrameType
from typing import NamedTuple

from modelmake.stages.user_code import is_user_file

_SHOWN = 12
# transformers imports a model's own code from a copy, whose folder differs from run to run.
_COPIES = re.compile(r".*(/transformers_modules/[^/]+/[0-9a-f]+/|site-packages/)")
_INSTALLED = re.compile(r".*/(?:site|dist)-packages/(.*)")
# The code that traces a model and relays its calls, as paths among the installed packages.
_MACHINERY = re.compile(
    r"torch/(_|fx/|export/|onnx/|utils/|autograd/|overrides|library|nn/modules/module\.py)"
    r"|(onnxscript|onnx_ir|sympy|modelmake|litert_torch|executorch)/"
)


def listed(names: Collection[str]) -> str:
    """The first few names. All of a long list go to the log."""
    if len(names) <= _SHOWN:
        return ", ".join(names)
    print(*names, sep="\n")
    return f"{', '.join(list(names)[:_SHOWN])} and {len(names) - _SHOWN} more"


class Line(NamedTuple):
    file: str
    number: int
    function: str = ""
    calls: tuple["Line", ...] = ()
    """The lines of libraries that were running below this one, innermost first."""

    @property
    def library(self) -> str | None:
        """The installed package that the line is in, unless that only traces the model."""
        return _library(self.file)

    @property
    def place(self) -> str:
        inside = _COPIES.sub("", self.file)
        return f"{os.path.relpath(self.file) if inside == self.file else inside}:{self.number}"

    def __str__(self) -> str:
        return f"{self.place}: {linecache.getline(self.file, self.number).strip()}".removesuffix(": ")


def model_lines(innermost_first: Iterable[Line]) -> list[Line]:
    """The lines of libraries, up to and with the innermost line of the user's code."""
    lines: list[Line] = []
    for line in innermost_first:
        if _is_user_file(line.file):
            return [*lines, line]
        if line.library:
            lines.append(line)
    return lines


def model_line(innermost_first: Iterable[Line]) -> Line | None:
    """The innermost line of the user's code, or else of the library that the model comes from."""
    lines = model_lines(innermost_first)
    if not lines or lines[-1].library:
        # No line is the user's, so the innermost one outside torch stands for the model.
        end = next((n + 1 for n, line in enumerate(lines) if line.library != "torch"), 0)
        lines = lines[:end]
    return lines[-1]._replace(calls=tuple(lines[:-1])) if lines else None


def running_line() -> Line | None:
    return model_line(_lines(walk_stack(sys._getframe())))


def failing_line(error: BaseException) -> Line | None:
    return model_line(traceback_lines(error))


def traceback_lines(error: BaseException) -> Iterator[Line]:
    """The lines of an error's traceback, innermost first."""
    return _lines(reversed(list(walk_tb(error.__traceback__))))


def _lines(frames: Iterable[tuple[FrameType, int]]) -> Iterator[Line]:
    for frame, number in frames:
        file = frame.f_code.co_filename
        if _is_user_file(file) or _library(file):
            yield Line(file, number, frame.f_code.co_qualname)


def at(line: Line | None) -> str:
    """A line of a message that shows `line`, or nothing."""
    return f"\n  {line}" if line else ""


def between(lines: Sequence[Line]) -> str:
    """The lines of a message that show the model's own line, and below it the library's that failed."""
    shown = (model_line(lines), *lines[:1])
    return "".join(at(line) for line in {line.place: line for line in shown if line}.values())


_is_user_file = cache(is_user_file)


@cache
def _library(file: str) -> str | None:
    installed = _INSTALLED.fullmatch(file)
    if installed is None or _MACHINERY.match(installed[1]):
        return None
    return installed[1].partition("/")[0].removesuffix(".py")
