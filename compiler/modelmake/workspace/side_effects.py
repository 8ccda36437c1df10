"""Keeps an earlier revision's rules files from writing to the working tree, which their copy links to."""

import errno
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import FrameType
from typing import Any

from modelmake.core.base.paths import is_within
from modelmake.core.inputs.module_paths import is_installed, is_user_file

_STARTS = frozenset({"subprocess.Popen", "os.system", "os.exec", "os.posix_spawn", "os.spawn", "os.fork"})
# Each event, and how many of its first arguments are paths.
_WRITES = {
    **dict.fromkeys(("os.mkdir", "os.remove", "os.rmdir", "os.truncate", "os.chmod", "os.utime"), 1),
    **dict.fromkeys(("os.rename", "os.link", "os.symlink"), 2),
    "shutil.rmtree": 1,
}


class SideEffects:
    """An audit hook, for the rest of the process. It refuses programs, and writes below `folders`."""

    def __init__(self, folders: Sequence[str]) -> None:
        self.first: str | None = None
        """What was refused first in the latest `refused` block. The rules may have caught the error."""
        self.started_program = False
        self._folders = folders
        self._is_on = False
        sys.addaudithook(self._audit)

    @contextmanager
    def refused(self) -> Iterator[None]:
        self.first, self.started_program, self._is_on = None, False, True
        try:
            yield
        finally:
            self._is_on = False

    def _audit(self, event: str, args: tuple[Any, ...]) -> None:
        if not self._is_on:
            return
        if event in _STARTS and not _is_importing_a_library(sys._getframe(1)):
            self.started_program = True
            self._refuse("they start a program, which could read or write anything.")
        is_write = event == "open" and args[2] & (os.O_ACCMODE | os.O_CREAT | os.O_TRUNC) != os.O_RDONLY
        for path in args[: 1 if is_write else _WRITES.get(event, 0)]:
            if not isinstance(path, str | bytes | os.PathLike):
                continue
            name = os.fsdecode(path)
            if event == "os.mkdir" and os.path.lexists(name):
                continue
            if any(is_within(os.path.realpath(name), folder) for folder in self._folders):
                self._refuse(f"they write {os.path.basename(name)}.")

    def _refuse(self, what: str) -> None:
        self.first = self.first or what
        raise PermissionError(errno.EPERM, what)


def _is_importing_a_library(frame: FrameType | None) -> bool:
    """Some libraries ask a program about the machine as they are imported."""
    while frame and not is_user_file(frame.f_code.co_filename):
        if frame.f_code.co_name == "<module>" and is_installed(frame.f_code.co_filename):
            return True
        frame = frame.f_back
    return False
