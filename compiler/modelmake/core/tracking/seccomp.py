"""Linux's seccomp notifications: a filter holds chosen system calls until a listener has looked at them.

A filter is inherited by threads and subprocesses, and cannot be removed. See seccomp_unotify(2).
"""

import ctypes
import errno
import fcntl
import os
import struct
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, Literal, NamedTuple

# For each machine: its AUDIT_ARCH value, and the number of the seccomp call.
_MACHINES = {"x86_64": (0xC000003E, 317), "aarch64": (0xC00000B7, 277)}
MACHINE = os.uname().machine

_IO_URING_SETUP = 425
_PR_SET_NO_NEW_PRIVS = 38
_SET_MODE_FILTER = 1
_TSYNC, _SPEC_ALLOW, _NEW_LISTENER, _TSYNC_ESRCH, _WAIT_KILLABLE_RECV = 1, 4, 8, 16, 32
_LOAD, _IF_EQUAL, _IF_SET, _RETURN = 0x20, 0x15, 0x45, 0x06
_ALLOW, _NOTIFY, _FAIL = 0x7FFF0000, 0x7FC00000, 0x00050000
_NUMBER_AT, _ARCH_AT, _ARGUMENTS_AT = 0, 4, 16
_TESTS = {"flag": (_IF_SET, 0, 1), "equal": (_IF_EQUAL, 0, 1), "other_than": (_IF_EQUAL, 1, 0)}

_RECEIVE, _SEND, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40082104
_CONTINUE = _SYNC_WAKE_UP = 1
_NOTIFICATION, _RESPONSE = struct.Struct("QIIiIQ6Q"), struct.Struct("QqiI")
_PAGE = _PATH_MAX = 4096

_libc = ctypes.CDLL(None, use_errno=True)
_Span = ctypes.c_size_t * 2


class Unless(NamedTuple):
    """Lets a call pass if its `argument` has a `flag` set, is `equal` to a value, or is `other_than` one."""

    argument: int
    test: Literal["flag", "equal", "other_than"]
    value: int


class Call(NamedTuple):
    """A system call that is being held. `number` is None if it comes from a program for another machine."""

    cookie: int
    thread: int
    number: int | None
    arguments: list[int]


def filter_for(calls: Mapping[int, Sequence[Unless]]) -> bytes:
    """A filter that holds these calls, given by number. It is empty for a machine that is not known."""
    return b"".join(struct.pack("HBBI", *step) for step in _program(calls)) if MACHINE in _MACHINES else b""


def install(code: bytes, *, on_every_thread: bool = True) -> int:
    """Put this process, or only this thread, under a filter. Returns the descriptor for its `Listener`."""
    instructions = ctypes.create_string_buffer(code)
    program = struct.pack("HP", len(code) // 8, ctypes.addressof(instructions))
    _checked(_libc.prctl(_PR_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0))))
    # TSYNC_ESRCH also makes a kernel before 5.7 refuse. Up to 5.4, it could not let a held call go on.
    flags = _NEW_LISTENER | _SPEC_ALLOW | _TSYNC_ESRCH | (_TSYNC if on_every_thread else 0)
    with suppress(OSError):
        return system_call(_MACHINES[MACHINE][1], _SET_MODE_FILTER, flags | _WAIT_KILLABLE_RECV, program)
    return system_call(_MACHINES[MACHINE][1], _SET_MODE_FILTER, flags, program)


def system_call(*arguments: int | bytes) -> int:
    return _checked(_libc.syscall(*(ctypes.c_long(a) if isinstance(a, int) else a for a in arguments)))


def _program(calls: Mapping[int, Sequence[Unless]]) -> Iterator[tuple[int, int, int, int]]:
    """The filter in BPF: an operation, the instructions to skip if true and if false, and an operand."""
    notify, allow = (_RETURN, 0, 0, _NOTIFY), (_RETURN, 0, 0, _ALLOW)
    yield from [(_LOAD, 0, 0, _ARCH_AT), (_IF_EQUAL, 1, 0, _MACHINES[MACHINE][0]), notify]
    yield (_LOAD, 0, 0, _NUMBER_AT)
    # io_uring opens files with no system call. Programs do without it, as they have to under Docker.
    yield from [(_IF_EQUAL, 0, 1, _IO_URING_SETUP), (_RETURN, 0, 0, _FAIL | errno.ENOSYS)]
    for number, exceptions in calls.items():
        yield (_IF_EQUAL, 0, 3 * len(exceptions) + 1, number)
        for argument, test, value in exceptions:
            yield (_LOAD, 0, 0, _ARGUMENTS_AT + 8 * argument)
            yield from [(*_TESTS[test], value & 0xFFFFFFFF), allow]
        yield notify
    yield allow


class Listener:
    """Receives the calls that a filter holds, and answers them."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        # From Linux 6.6, the caller and the listener can take turns on one processor, which is quicker.
        with suppress(OSError):
            fcntl.ioctl(descriptor, _SET_FLAGS, _SYNC_WAKE_UP)

    def receive(self) -> Call | None:
        """The next call, or None if a signal has ended it meanwhile."""
        try:
            data = fcntl.ioctl(self._descriptor, _RECEIVE, bytes(_NOTIFICATION.size))
        except (FileNotFoundError, InterruptedError):
            return None
        cookie, thread, _, number, arch, _, *arguments = _NOTIFICATION.unpack(data)
        return Call(cookie, thread, number if arch == _MACHINES[MACHINE][0] else None, arguments)

    def answer(self, call: Call, error: int | None) -> None:
        """Let a call go on, or end it with an `error` number, which is 0 for success."""
        response = _RESPONSE.pack(call.cookie, 0, -(error or 0), _CONTINUE if error is None else 0)
        while True:
            with suppress(InterruptedError):
                with suppress(FileNotFoundError):
                    fcntl.ioctl(self._descriptor, _SEND, response)
                return


def read_memory(thread: int, address: int, size: int) -> bytes:
    data = ctypes.create_string_buffer(size)
    _transfer(_libc.process_vm_readv, thread, address, data)
    return data.raw


def write_memory(thread: int, address: int, data: bytes) -> None:
    _transfer(_libc.process_vm_writev, thread, address, ctypes.create_string_buffer(data, len(data)))


def read_string(thread: int, address: int) -> bytes:
    """A C string of another process. It is read by the page, since the next page may not be mapped."""
    text = b""
    while b"\0" not in text and len(text) < _PATH_MAX:
        start = address + len(text)
        text += read_memory(thread, start, _PAGE - start % _PAGE)
    return text.partition(b"\0")[0]


def _transfer(function: Any, thread: int, address: int, data: Any) -> None:
    ours, theirs = _Span(ctypes.addressof(data), len(data)), _Span(address, len(data))
    _checked(function(thread, ours, ctypes.c_ulong(1), theirs, ctypes.c_ulong(1), ctypes.c_ulong(0)))


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
