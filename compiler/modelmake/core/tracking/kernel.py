"""Turns the system calls of a worker, its native libraries and its subprocesses into reads.

This runs in the worker's listener. The kernel cannot tell why Python opens a file, and the hooks can: the
exporter reads a model's source only for its messages. So they judge Python's own accesses, and the listener
then passes over the calls that those make.
"""

import errno
import os
import pickle
import re
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from modelmake.core.inputs.module_paths import is_installed
from modelmake.core.inputs.reads.files import (
    ExistsRead,
    FileRead,
    LinkRead,
    ListingRead,
    ModuleListingRead,
    PathRead,
)
from modelmake.core.tracking import seccomp, syscalls
from modelmake.core.tracking.child_imports import ChildImports
from modelmake.core.tracking.installed_reads import InstalledReads
from modelmake.core.tracking.path_reads import PathReads, Reader, read_by_open
from modelmake.core.tracking.supervisor import supervise

_SA_RESTART = 0x10000000
_MOST_INTERPRETERS = 5
_INTERPRETER = re.compile(rb"#![ \t]*([^\s\0]+)")
# The user's code decides what these look at, and what follows from it.
_RUNS_SCRIPTS = re.compile(
    r"(\w{0,2}sh|busybox|coreutils|python|pypy|perl|ruby|node|lua|R|julia|java|find|ls|stat|test|\[)[\d.t]*"
)


class KernelReads:
    """Reports to `paths` and `installed` what the kernel shows, and what the worker sends with `tell`."""

    def __init__(self, paths: PathReads, installed: InstalledReads, send: Callable[..., None]) -> None:
        self._paths = paths
        self._installed = installed
        self._send = send
        self._imports = ChildImports(paths)
        self._judged: dict[int, tuple[str, bool]] = {}
        """For a thread, the path of its next call if the hooks have judged that, and whether it lists it."""
        self._judged_folders: set[tuple[int, str]] = set()
        self._is_finished = self._has_failed = False

    def start(self, *, with_store_thread: bool) -> None:
        """Go on as the worker, under a listener. It raises RefusedError if the kernel will not have that."""
        supervise(
            syscalls.FILTER, self._look, partial(self._send, "ended"), with_store_thread=with_store_thread
        )

    @staticmethod
    def tell(*message: object) -> None:
        """In the worker, send the listener a message for `_receive`."""
        syscalls.send_message(pickle.dumps(message))

    def _look(self, call: seccomp.Call) -> int | None:
        if self._is_finished:
            return None
        try:
            operation, *values = syscalls.decode(call)
        except OSError as error:
            if isinstance(error, PermissionError):
                self._fail("one of its processes does not let its reads be seen")
            return None
        try:
            if operation == "message":
                self._receive(call.thread, *pickle.loads(values[0]))
            elif operation == "foreign":
                self._fail("it ran a program for another processor, whose reads cannot be seen")
            elif operation == "sigaction":
                _restart_after_signal(call.thread, *values)
            else:
                return self._access(call.thread, operation, *values)
        except Exception:
            # The call must be answered whatever happens, or the worker would wait for ever.
            traceback.print_exc()
            self._fail("its reads could not all be recorded")
        return 0 if operation == "message" else None

    def _receive(self, thread: int, *message: Any) -> None:
        match message:
            case "paths", method, arguments:
                method(self._paths, *arguments)
            case "judged", path, lists:
                self._judged[thread] = (os.path.normpath(path), lists)
            case ("finish",):
                self._is_finished = True
                self._imports.finish()
                self._paths.finish()

    def _fail(self, fault: str) -> None:
        if not self._has_failed:
            self._has_failed = True
            self._send("fault", fault)

    def _access(self, thread: int, operation: str, path: str, *more: Any) -> int | None:
        place = os.path.normpath(path)
        if operation == "list":
            self._list(thread, place)
            return None
        judged, lists = self._judged.pop(thread, (None, False))
        error = None
        if is_installed(place):
            if operation == "open":
                self._installed_opened(thread, place, *more)
        elif judged == place and lists:
            self._judged_folders.add((thread, os.path.realpath(path)))
        elif operation == "open":
            error = self._open(thread, path, *more, is_judged=judged == place)
        elif (
            operation == "mkdir"
            and self._counts(place, bytecode=True)
            and self._imports.wants_bytecode_folder(thread, place)
        ):
            # A new folder would make each Python process list the folder above it again.
            error = errno.EACCES
        elif judged != place:
            self._other(thread, operation, path, *more)
        self._imports.called(thread, operation, place)
        return error

    def _list(self, thread: int, path: str) -> None:
        paths = self._paths
        if (thread, path) not in self._judged_folders and self._counts(path):
            paths.read(ListingRead, path, _reader(thread), tentative=True)
        elif paths.runs_user_code and paths.places.is_other_site(path) and not paths.has_made(path):
            # The names there include each package's version.
            paths.read(ModuleListingRead, path, Reader.SCRIPT)

    def _installed_opened(self, thread: int, path: str, flags: int) -> None:
        if flags & os.O_DIRECTORY:
            self._imports.opening_standard_zip(thread, path)
        if self._paths.runs_user_code and self._installed.is_new(path) and _is_subprocess(thread):
            self._installed.used(path)
        elif not flags & os.O_DIRECTORY:
            self._installed.opened(path)

    def _open(self, thread: int, path: str, flags: int, *, is_judged: bool) -> int | None:
        place, kind = os.path.normpath(path), read_by_open(flags)
        source = self._paths.source(path) if kind else None
        if source and source != path and is_installed(linked := os.path.normpath(source)):
            self._installed.used(linked)
        elif kind and source and self._counts(place, bytecode=True):
            if self._imports.wants_bytecode(thread, place):
                # Python would trust it if the source has kept its size, and its mtime to the second.
                return errno.ENOENT
            if os.path.isdir(path):
                self._imports.opening_folder(thread, place)
                self._judged_folders.discard((thread, os.path.realpath(path)))
                self._other(thread, "enter", path)
            elif self._imports.is_import(thread, place):
                self._paths.imported(path)
            elif not is_judged and self._counts(place):
                self._paths.read(kind, path, _reader(thread))
        elif flags & os.O_DIRECTORY:
            self._imports.opening_standard_zip(thread, place)
        self._paths.writing(path, flags)
        return None

    def _other(self, thread: int, operation: str, path: str, *more: Any) -> None:
        paths, read = self._paths, partial(self._read, thread)
        if operation == "stat" and more and more[0] & syscalls.AT_SYMLINK_NOFOLLOW:
            operation = "lstat"
        match operation:
            case "write" | "replace":
                paths.changing(path, operation == "replace")
            case "create":
                paths.creating(path)
            case "mkdir":
                paths.making_folder(path)
            case "touch":
                paths.touching(path)
            case "link":
                read(FileRead, path)
                paths.touching(path)
                paths.creating(*more)
            case "rename" if more[1:] and more[1] & syscalls.RENAME_NOREPLACE and os.path.lexists(more[0]):
                # It is going to fail. That is how `mv` finds out whether its destination is there.
                read(ExistsRead, more[0])
            case "rename":
                if not paths.is_own(path):
                    read(FileRead, path)
                paths.moving(path, more[0])
            case "execute":
                for program in _programs(path):
                    read(FileRead, program)
            case "access":
                read(ExistsRead, path)
            case "enter":
                # The kernel names an open folder by its real path, so the links on the way count apart.
                read(ExistsRead, path)
                for link in _links(path):
                    read(LinkRead, link)
            case "readlink":
                read(LinkRead, path)
            case "lstat" if os.path.islink(path):
                read(LinkRead, path)
            case "stat" | "lstat" if self._counts(os.path.normpath(path)):
                paths.examined(path, _reader(thread))

    def _read(self, thread: int, kind: type[PathRead], path: str) -> None:
        if self._counts(os.path.normpath(path), follow_last=kind is not LinkRead):
            self._paths.read(kind, path, _reader(thread))

    def _counts(self, path: str, *, bytecode: bool = False, follow_last: bool = True) -> bool:
        """Whether native code's access to a path can be an input. The stages' own stay in the workspace."""
        source, places = self._paths.source(path, follow_last=follow_last), self._paths.places
        if source is None or places.is_system(source := os.path.normpath(source)):
            return False
        if "/__pycache__/" in f"{source}/" and not bytecode:
            return False
        return self._paths.runs_user_code or not places.is_outside(source)


def _reader(thread: int) -> Reader:
    """Who makes a call that the hooks have not judged."""
    with suppress(OSError):
        program = os.path.basename(os.readlink(f"/proc/{thread}/exe"))
        if not (_RUNS_SCRIPTS.fullmatch(program) and _is_subprocess(thread)):
            return Reader.TOOL
    return Reader.SCRIPT


def _is_subprocess(thread: int) -> bool:
    """Whether a thread runs another program than the worker's, which a fork of it does not."""
    with suppress(OSError):
        return Path(f"/proc/{thread}/cmdline").read_bytes() != Path("/proc/self/cmdline").read_bytes()
    return True


def _programs(path: str) -> list[str]:
    """A program, and the interpreters that the kernel opens by itself for its `#!` line."""
    programs = [path]
    with suppress(OSError):
        while len(programs) <= _MOST_INTERPRETERS and os.path.isfile(programs[-1]):
            with open(programs[-1], "rb") as file:
                if not (line := _INTERPRETER.match(file.read(256))):
                    break
            programs.append(os.path.join(os.getcwd(), os.fsdecode(line[1])))
    return programs


def _links(path: str) -> list[str]:
    """The symbolic links that are followed to reach a path."""
    links: list[str] = []
    pending = [path]
    while pending and os.path.exists(path):
        step = pending.pop().rstrip("/")
        if step and os.path.realpath(step) != step:
            pending.append(os.path.dirname(step))
            if os.path.islink(step) and step not in links:
                links.append(step)
                pending.append(os.path.join(os.path.dirname(step), os.readlink(step)))
    return links


def _restart_after_signal(thread: int, action: int) -> None:
    """Add SA_RESTART to a new handler for SIGCHLD.

    A signal can interrupt a call that is being held. Without that flag, a shell's `test -e` would then fail
    with EINTR whenever one of its jobs ended at that moment.
    """
    if action:
        with suppress(OSError):
            flags = int.from_bytes(seccomp.read_memory(thread, action + 8, 8), sys.byteorder)
            seccomp.write_memory(thread, action + 8, (flags | _SA_RESTART).to_bytes(8, sys.byteorder))
