"""The system calls that touch paths: their numbers, and how to decode their arguments."""

import os
import re
import signal
import sys
from typing import Any, NamedTuple

from modelmake.core.base.paths import UNHELD
from modelmake.core.tracking import seccomp
from modelmake.core.tracking.seccomp import Call, Unless

AT_SYMLINK_NOFOLLOW = 0x100
RENAME_NOREPLACE = 1
_AT_EMPTY_PATH = 0x1000
_AT_FDCWD = -100
# No descriptor has this number, so a call with it can carry a message from the worker to its listener.
_MESSAGE = -0x6D6D
_MESSAGE_CALL = "faccessat"

_UNHELD = Unless(0, "equal", UNHELD)
_THROUGH_PROC = re.compile(r"/(?:proc/self/cwd|(?:proc/self|dev)/fd/(\d+))/(?=.)")


class Syscall(NamedTuple):
    """A system call. `layout` has a letter for each argument, up to the last that matters.

    p: a path. d: the folder that the next path starts from. f: an open folder. n: a number. h: a pointer to
    a number. _: of no interest.
    """

    x86_64: int
    aarch64: int | None
    operation: str
    layout: str
    exceptions: tuple[Unless, ...] = ()


SYSCALLS = {
    "open": Syscall(2, None, "open", "pn"),
    "openat": Syscall(257, 56, "open", "dpn", (_UNHELD,)),
    "openat2": Syscall(437, 437, "open", "dph"),
    "execve": Syscall(59, 221, "execute", "p"),
    "execveat": Syscall(322, 281, "execute", "dp"),
    "stat": Syscall(4, None, "stat", "p"),
    "lstat": Syscall(6, None, "lstat", "p"),
    # With AT_EMPTY_PATH these are `fstat`, of a file that is open already.
    "newfstatat": Syscall(262, 79, "stat", "dp_n", (_UNHELD, Unless(3, "flag", _AT_EMPTY_PATH))),
    "statx": Syscall(332, 291, "stat", "dpn", (_UNHELD, Unless(2, "flag", _AT_EMPTY_PATH))),
    "access": Syscall(21, None, "access", "p"),
    "faccessat": Syscall(269, 48, "access", "dp", (_UNHELD,)),
    "faccessat2": Syscall(439, 439, "access", "dp", (_UNHELD,)),
    "readlink": Syscall(89, None, "readlink", "p"),
    "readlinkat": Syscall(267, 78, "readlink", "dp", (_UNHELD,)),
    "getdents": Syscall(78, None, "list", "f"),
    "getdents64": Syscall(217, 61, "list", "f"),
    "chdir": Syscall(80, 49, "enter", "p"),
    "truncate": Syscall(76, 45, "write", "p"),
    "utimensat": Syscall(
        280,
        88,
        "write",
        "dp",
        (
            _UNHELD,
            Unless(1, "equal", 0),
        ),
    ),
    "chmod": Syscall(90, None, "touch", "p"),
    "fchmodat": Syscall(268, 53, "touch", "dp"),
    "fchmodat2": Syscall(452, 452, "touch", "dp"),
    "creat": Syscall(85, None, "replace", "p"),
    "mknod": Syscall(133, None, "create", "p"),
    "mknodat": Syscall(259, 33, "create", "dp"),
    "symlink": Syscall(88, None, "create", "_p"),
    "symlinkat": Syscall(266, 36, "create", "_dp"),
    "mkdir": Syscall(83, None, "mkdir", "p"),
    "mkdirat": Syscall(258, 34, "mkdir", "dp"),
    "rmdir": Syscall(84, None, "replace", "p"),
    "unlink": Syscall(87, None, "replace", "p"),
    "unlinkat": Syscall(263, 35, "replace", "dp"),
    "rename": Syscall(82, None, "rename", "pp"),
    "renameat": Syscall(264, 38, "rename", "dpdp", (_UNHELD,)),
    "renameat2": Syscall(316, 276, "rename", "dpdpn"),
    "link": Syscall(86, None, "link", "pp"),
    "linkat": Syscall(265, 37, "link", "dpdp"),
    "rt_sigaction": Syscall(13, 134, "sigaction", "_n", (Unless(0, "other_than", signal.SIGCHLD),)),
}
_NUMBERS = {name: getattr(call, seccomp.MACHINE, None) for name, call in SYSCALLS.items()}
_BY_NUMBER = {number: SYSCALLS[name] for name, number in _NUMBERS.items() if number is not None}
FILTER = seccomp.filter_for({number: call.exceptions for number, call in _BY_NUMBER.items()})


def send_message(data: bytes) -> None:
    """Give `data` to the listener, which has dealt with it when this returns."""
    while True:
        try:
            seccomp.system_call(_NUMBERS[_MESSAGE_CALL] or 0, _MESSAGE, data, len(data))
        except InterruptedError:
            continue
        except OSError:
            # The listener has finished, and lets the kernel have the call. A daemon thread can come so late.
            pass
        return


def decode(call: Call) -> tuple[Any, ...]:
    """A call's operation and then its values, with paths made absolute.

    It raises OSError if the call is going to fail for a bad argument, or the process cannot be looked into.
    """
    if call.number is None:
        return ("foreign",)
    thread, syscall = call.thread, _BY_NUMBER[call.number]
    if syscall is SYSCALLS[_MESSAGE_CALL] and _signed(call.arguments[0]) == _MESSAGE:
        return ("message", seccomp.read_memory(thread, *call.arguments[1:3]))
    values: list[Any] = [syscall.operation]
    start = _AT_FDCWD
    for letter, argument in zip(syscall.layout, call.arguments, strict=False):
        match letter:
            case "d":
                start = _signed(argument)
            case "p":
                path = os.fsdecode(seccomp.read_string(thread, argument))
                if through := _THROUGH_PROC.match(path):
                    start, path = int(through[1] or _AT_FDCWD), path[through.end() :].lstrip("/")
                values.append(path if path.startswith("/") else os.path.join(_folder(thread, start), path))
            case "f":
                values.append(_folder(thread, _signed(argument)))
            case "n":
                values.append(argument)
            case "h":
                values.append(int.from_bytes(seccomp.read_memory(thread, argument, 8), sys.byteorder))
    return tuple(values)


def _folder(thread: int, descriptor: int) -> str:
    return os.readlink(
        f"/proc/{thread}/cwd" if descriptor == _AT_FDCWD else f"/proc/{thread}/fd/{descriptor}"
    )


def _signed(argument: int) -> int:
    """A C int, of whose register only the lower half is defined."""
    return (argument & 0x7FFFFFFF) - (argument & 0x80000000)
