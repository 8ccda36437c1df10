"""Parts of error messages and warnings: lists of names, and lines of the model's code."""

import linecache
import os
import re
import sys
import sysconfig
from collections.abc import Collection, Iterable
from functools import cache
from traceback import walk_stack, walk_tb
from typing import NamedTuple

from modelmake.stages.user_code import is_user_file

_SHOWN = 12
# transformers imports a model's own code from a copy, whose folder differs from run to run.
_COPIES = re.compile(r".*(/transformers_modules/[^/]+/[0-9a-f]+/|site-packages/)")
_MACHINERY = ("/torch/", "/onnxscript/", "/sympy/", "/modelmake/stages/", "/modelmake/core/")


def listed(names: Collection[str]) -> str:
    """The first few names. All of a long list go to the log."""
    if len(names) <= _SHOWN:
        return ", ".join(names)
    print(*names, sep="\n")
    return f"{', '.join(list(names)[:_SHOWN])} and {len(names) - _SHOWN} more"


class Line(NamedTuple):
    file: str
    number: int

    @property
    def place(self) -> str:
        inside = _COPIES.sub("", self.file)
        return f"{os.path.relpath(self.file) if inside == self.file else inside}:{self.number}"

    def __str__(self) -> str:
        return f"{self.place}: {linecache.getline(self.file, self.number).strip()}".removesuffix(": ")


def model_line(innermost_first: Iterable[Line]) -> Line | None:
    """The innermost line of the user's code, or else of the library that the model comes from."""
    in_library = None
    for line in innermost_first:
        if _is_user_file(line.file):
            return line
        if in_library is None and _is_model_library(line.file):
            in_library = line
    return in_library


def running_line() -> Line | None:
    return model_line(Line(f.f_code.co_filename, number) for f, number in walk_stack(sys._getframe()))


def failing_line(error: BaseException) -> Line | None:
    frames = reversed(list(walk_tb(error.__traceback__)))
    return model_line(Line(frame.f_code.co_filename, number) for frame, number in frames)


def at(line: Line | None) -> str:
    """A line of a message that shows `line`, or nothing."""
    return f"\n  {line}" if line else ""


_is_user_file = cache(is_user_file)


@cache
def _is_model_library(file: str) -> bool:
    return file.startswith(sysconfig.get_path("purelib")) and not any(part in file for part in _MACHINERY)
