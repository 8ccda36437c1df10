"""A fork server: it has imported some modules, and forks workers that start with them loaded.

Servers form a tree. The root has imported only modelmake, and each other one is forked from its parent
and imports one module more. A server runs no user code and has one thread. It ends, and ends its
children, when the main process closes its socket or dies.
"""

import gc
import importlib
import os
import select
import signal
import socket
import threading
from contextlib import suppress
from typing import NamedTuple, NoReturn

from modelmake.core.base.orphans import adopt_orphans, end_orphans
from modelmake.core.inputs.packages import installed
from modelmake.core.worker.own_code import OwnCode
from modelmake.core.worker.preloaded import Preloaded
from modelmake.core.worker.protocol import FORK_SERVER, encode_message, receive_request
from modelmake.core.worker.run_stage import work


class _Child(NamedTuple):
    status: socket.socket
    is_server: bool


class Server:
    """The event loop of one fork server."""

    def __init__(self, control: socket.socket, preloaded: Preloaded, own_code: OwnCode) -> None:
        self._control = control
        self._preloaded = preloaded
        self._own_code = own_code
        self._children: dict[int, _Child] = {}
        self._killed: set[int] = set()
        self._wake, self._waker = socket.socketpair()

    def serve(self) -> NoReturn:
        self._waker.setblocking(False)
        signal.set_wakeup_fd(self._waker.fileno(), warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.signal(signal.SIGTERM, lambda *_: self._end())
        # Otherwise each child's first collection walks, and so copies, all that was imported.
        gc.freeze()
        try:
            self._control.sendall(b"!")
            while self._step():
                pass
        finally:
            self._end()

    def _step(self) -> bool:
        watched = {
            child.status.fileno(): pid for pid, child in self._children.items() if pid not in self._killed
        }
        poll = select.poll()
        for descriptor in (self._control.fileno(), self._wake.fileno(), *watched):
            poll.register(descriptor, select.POLLIN)
        ready = [descriptor for descriptor, _ in poll.poll()]
        for descriptor in watched.keys() & ready:
            self._kill(watched[descriptor])
        if self._wake.fileno() in ready:
            self._wake.recv(4096)
            self._reap()
        if self._control.fileno() in ready:
            request, descriptors, _, _ = socket.recv_fds(self._control, 1, 3)
            if not request:
                return False
            os.close(descriptors.pop())
            channel, status = (socket.socket(fileno=descriptor) for descriptor in descriptors)
            self._fork(request == FORK_SERVER, channel, status)
        return True

    def _fork(self, is_server: bool, channel: socket.socket, status: socket.socket) -> None:
        # Until the child is listed and has a group of its own, ending would leave it behind.
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        if (pid := os.fork()) == 0:
            try:
                status.close()
                self._become_child(is_server, channel)
            finally:
                os._exit(1)
        with suppress(OSError):
            os.setpgid(pid, pid)
        self._children[pid] = _Child(status, is_server)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
        channel.close()
        with suppress(OSError):
            status.sendall(encode_message("pid", pid))

    def _become_child(self, is_server: bool, channel: socket.socket) -> None:
        os.setpgid(0, 0)
        # What a running worker has started stays its own. It comes to this server when the worker ends.
        adopt_orphans()
        signal.set_wakeup_fd(-1)
        for number in (signal.SIGCHLD, signal.SIGTERM):
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
        statuses = [child.status for child in self._children.values()]
        for inherited in (self._control, self._wake, self._waker, *statuses):
            inherited.close()
        channel.set_inheritable(False)
        message = receive_request(channel)
        if not is_server:
            gc.enable()
            work(channel, message, self._preloaded, self._own_code)
            os._exit(0)
        is_usable = False
        # A stage that needs the module imports it again, and reports the error.
        with suppress(BaseException):
            importlib.import_module(message)
            is_usable = threading.active_count() == 1
        Server(channel, self._preloaded.extended(is_usable=is_usable), self._own_code).serve()

    def _kill(self, pid: int) -> None:
        """Kill a worker with all that it started, or ask a server to end itself and its children."""
        self._killed.add(pid)
        with suppress(OSError):
            os.killpg(pid, signal.SIGTERM if self._children[pid].is_server else signal.SIGKILL)

    def _reap(self) -> None:
        while self._children:
            pid, status = os.waitpid(-1, os.WNOHANG)
            if not pid:
                return
            if pid in self._children:
                self._kill(pid)
                self._killed.remove(pid)
                end_orphans(self._children)
                with self._children.pop(pid).status as report, suppress(OSError):
                    report.sendall(encode_message("exit", os.waitstatus_to_exitcode(status)))

    def _end(self) -> NoReturn:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        for pid in self._children:
            self._kill(pid)
        for pid in self._children:
            with suppress(OSError):
                os.waitpid(pid, 0)
        end_orphans(())
        os._exit(0)


def main(descriptor: int, at_boot: frozenset[str], own_code: OwnCode) -> NoReturn:
    # Imports make many objects and little garbage, so collecting during them is a tenth of their time.
    gc.disable()
    adopt_orphans()
    with open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), 2)
    # By default the idle threads of OpenMP and OpenBLAS spin, and take the time that other stages need.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
    preloaded = Preloaded(at_boot, installed().stamp).extended()
    Server(socket.socket(fileno=descriptor), preloaded, own_code).serve()
