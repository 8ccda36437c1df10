"""Splits a worker in two: the child goes on under a seccomp filter, and the parent answers its calls.

The listener cannot be a thread: native code opens files while it holds the GIL. It must be the parent, since
Yama lets a process read the memory of its descendants only. It ends as the child ends.
"""

import ctypes
import errno
import os
import resource
import select
import signal
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from modelmake.core.base.orphans import adopt_orphans
from modelmake.core.settings.context import TRACKER
from modelmake.core.tracking import seccomp, store_thread


class RefusedError(Exception):
    """The kernel will not report this process's calls. The message says why."""


def supervise(
    code: bytes,
    look: Callable[[seccomp.Call], int | None],
    on_end: Callable[[], None],
    *,
    with_store_thread: bool = False,
) -> None:
    """Go on in a child process, under the filter `code`. Each call that it holds goes to `look` in this one.

    `look` returns None to let the call go on, or else its error number. `on_end` is called if the child
    ends normally: one that was killed may have left a message half sent.
    """
    if os.environ.get(TRACKER) == "hooks":
        raise RefusedError(f"{TRACKER} is set to hooks")
    if sys.platform != "linux" or not code:
        raise RefusedError("that needs Linux on x86-64 or AArch64")
    sample = ctypes.create_string_buffer(1)
    parents, childs = socket.socketpair()
    if child := os.fork():
        try:
            childs.close()
            status = _listen(child, _accept(parents, child, ctypes.addressof(sample)), look)
            if status == 0:
                with suppress(OSError):
                    on_end()
            _exit_as(status)
        finally:
            os._exit(1)
    parents.close()
    # The worker collects what its subprocesses leave behind, and a fork does not inherit that.
    adopt_orphans()
    with childs:
        if childs.recv(1) != b"y":
            raise RefusedError("a process may not look into its own children here")
        try:
            descriptor = seccomp.install(
                code, on_every_thread=not (with_store_thread and store_thread.start())
            )
        except OSError as error:
            if error.errno == errno.EBUSY:
                raise RefusedError("another program, such as an outer build, is using seccomp") from None
            raise RefusedError(f"seccomp was refused ({error.strerror}); it needs Linux 5.7") from None
        socket.send_fds(childs, [b"y"], [descriptor])
        os.close(descriptor)


def _accept(connection: socket.socket, child: int, address: int) -> list[int]:
    """The descriptor of the child's filter, if it has one. It gets none unless its paths can be read."""
    with connection, suppress(OSError):
        seccomp.read_memory(child, address, 1)
        os.readlink(f"/proc/{child}/cwd")
        connection.sendall(b"y")
        return socket.recv_fds(connection, 1, 1)[1]
    return []


def _listen(child: int, descriptors: list[int], look: Callable[[seccomp.Call], int | None]) -> int:
    """Answer calls until the child ends, and return its wait status."""
    if not descriptors:
        return os.waitpid(child, 0)[1]
    listener, (wake, waker) = seccomp.Listener(descriptors[0]), os.pipe2(os.O_NONBLOCK)
    signal.set_wakeup_fd(waker, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    # The child may have ended before the handler was set.
    os.write(waker, b"!")
    poll = select.poll()
    poll.register(descriptors[0], select.POLLIN)
    poll.register(wake, select.POLLIN)
    while True:
        for descriptor, events in poll.poll():
            if descriptor == wake:
                os.read(wake, 4096)
                ended, status = os.waitpid(child, os.WNOHANG)
                if ended:
                    return status
            elif events & select.POLLHUP:
                poll.unregister(descriptor)
            elif events & select.POLLIN and (call := listener.receive()):
                listener.answer(call, look(call))


def _exit_as(status: int) -> NoReturn:
    if os.WIFSIGNALED(status):
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with suppress(OSError):
            signal.signal(os.WTERMSIG(status), signal.SIG_DFL)
        os.kill(os.getpid(), os.WTERMSIG(status))
    os._exit(os.WEXITSTATUS(status))
