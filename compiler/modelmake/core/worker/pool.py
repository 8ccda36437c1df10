"""The worker pool, in the main process: it starts fork servers, sends requests and collects outcomes."""

import json
import os
import select
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from modelmake.core.inputs.module_paths import OWN_FOLDER, base_path
from modelmake.core.settings.context import worker_environment
from modelmake.core.tracking.reported_reads import ReportedReads
from modelmake.core.worker.error_messages import killed_by
from modelmake.core.worker.protocol import FORK_SERVER, FORK_WORKER, WorkRequest, encode_request

_BOOT = """\
import sys
at_boot = frozenset(sys.modules)
sys.path[:] = {path!r}
from modelmake.core.worker.own_code import OwnCode
own_code = OwnCode()
from modelmake.core.worker.fork_server import main
main({descriptor}, at_boot, own_code)
"""
# glibc reaches these limits by itself only late. Until then each array of some megabytes gets new pages.
_MALLOC = {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(64 << 20)}
_POLL_SECONDS = 0.1
_SMALL_WORKER_BYTES = 128 << 20


@dataclass
class Outcome:
    """How a worker ended: with `outputs`, or with an `error`."""

    reported: ReportedReads = field(default_factory=ReportedReads)
    outputs: dict[str, str] | None = None
    error: str | None = None
    traceback: str | None = None
    damaged: bool = False
    peak_memory: int = 0
    seconds: float = 0.0
    lazy: bool = False
    """Whether it ran on another machine, so that the blobs of its outputs are still on the remote."""
    warnings: list[str] = field(default_factory=list)
    fault: str | None = None
    """Why its outputs must not be cached."""
    is_preloaded: bool = True
    """False if one of the modules that it was to start with did not load."""


@dataclass
class _Server:
    control: socket.socket
    status: socket.socket | None
    spare: tuple[socket.socket, ...] = ()
    """The sockets of a worker that was forked ahead, and waits for its request."""

    def is_alive(self) -> bool:
        return not _ready([self.control], 0, select.POLLHUP)

    def take_worker(self) -> tuple[socket.socket, ...]:
        """The channel and the status socket of a worker that has no request yet."""
        worker, self.spare = self.spare, ()
        # A worker sends nothing before its request, so a readable channel means that it was killed.
        if worker and _ready([worker[0]], 0):
            _close(*worker)
            worker = ()
        return worker or _fork(self, FORK_WORKER)

    def fork_spare(self) -> None:
        """Have the next action's worker forked while this one's runs."""
        with suppress(OSError):
            self.spare = self.spare or _fork(self, FORK_WORKER)

    def close(self) -> None:
        _close(self.control, self.status, *self.spare)


class Pool:
    """A tree of fork servers, each started on first need. One pool can serve many builds.

    `environment` gives the variables that the servers import their libraries under.
    """

    def __init__(self, environment: Callable[[], dict[str, str]] = worker_environment) -> None:
        self._environment = environment
        self._lock = threading.RLock()
        self._servers: dict[tuple[str, ...], _Server] = {}
        self._retired: list[_Server] = []
        self._roots: list[subprocess.Popen[bytes]] = []
        self._running: list[tuple[str, ...]] = []
        """The preload of each worker that is running."""
        self.started: dict[tuple[str, ...], float] = {}
        """When each server was started, by the monotonic clock."""

    @property
    def preloads(self) -> list[tuple[str, ...]]:
        """The preloads that have a server."""
        return list(self._servers)

    def warm(self, preload: tuple[str, ...]) -> None:
        """Start a preload's server now, for an action that is going to run."""
        with self._lock, suppress(OSError):
            self._server(preload)

    def keep_only(self, preloads: Iterable[tuple[str, ...]]) -> None:
        """End the idle servers that these preloads are not forked from. One that is needed again restarts."""
        with self._lock:
            needed = {kept[:end] for kept in {*preloads, *self._running} for end in range(len(kept) + 1)}
            for preload in self._servers.keys() - needed:
                self._servers.pop(preload).close()

    def is_importing(self) -> bool:
        with self._lock:
            controls = [server.control for server in self._servers.values()]
            return len(_ready(controls, 0)) < len(controls)

    def is_warm(self, preload: tuple[str, ...], seconds: float) -> bool:
        """Whether a preload's server finishes importing, or dies, within `seconds`."""
        with self._lock:
            control = (self._servers.get(preload) or self._server(preload)).control.dup()
        with control:
            return bool(_ready([control], seconds))

    def run(
        self,
        request: WorkRequest,
        preload: tuple[str, ...],
        timeout: float | None,
        tell: Callable[[str, str], None],
        cancelled: threading.Event,
    ) -> Outcome:
        """Run a request in a new worker. `tell` is given the stage's "progress" and "notice" messages."""
        message, wanted = encode_request(request), preload
        while True:
            with self._lock:
                channel, status = (server := self._server(preload)).take_worker()
                self._running.append(preload)
            _send(channel, message)
            with self._lock:
                server.fork_spare()
            with channel, status:
                monitor = _WorkerMonitor(channel, status, tell)
                outcome = monitor.follow(timeout, cancelled)
            with self._lock:
                self._running.remove(preload)
                if monitor.is_outdated and self._servers.get(preload) is server:
                    self._retire()
                # Closing a server ends its workers too.
                while self._retired and not self._running:
                    self._retired.pop().close()
            if monitor.is_unusable:
                preload = preload[:-1]
            elif not monitor.is_outdated:
                outcome.is_preloaded = preload == wanted
                return outcome

    def close(self) -> None:
        with self._lock:
            self._retire()
            while self._retired:
                self._retired.pop().close()
            while self._roots:
                self._roots.pop().wait()

    def _retire(self) -> None:
        self._retired += self._servers.values()
        self._servers.clear()

    def _server(self, preload: tuple[str, ...]) -> _Server:
        if preload in self._servers and not self._servers[preload].is_alive():
            self._servers.pop(preload).close()
        if preload not in self._servers:
            self.started[preload] = time.monotonic()
            if preload:
                channel, status = _fork(self._server(preload[:-1]), FORK_SERVER)
                channel.sendall(encode_request(preload[-1]))
                self._servers[preload] = _Server(channel, status)
            else:
                self._servers[preload] = self._start_root()
        return self._servers[preload]

    def _start_root(self) -> _Server:
        ours, theirs = socket.socketpair()
        path = list(dict.fromkeys([*base_path(), os.path.dirname(OWN_FOLDER)]))
        with theirs:
            root = subprocess.Popen(
                [sys.executable, "-P", "-u", "-c", _BOOT.format(path=path, descriptor=theirs.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                # A fixed hash seed gives sets one order. A session of its own keeps Ctrl-C for us to handle.
                env={**_MALLOC, **self._environment(), "PYTHONHASHSEED": "0", "PYTHONUTF8": "1"},
                start_new_session=True,
                cwd="/",
            )
        self._roots.append(root)
        return _Server(ours, None)


def _fork(server: _Server, kind: bytes) -> tuple[socket.socket, socket.socket]:
    """Have a server fork a child, and return the child's channel and its status socket."""
    (channel, their_channel), (status, their_status) = socket.socketpair(), socket.socketpair()
    receipt, their_receipt = os.pipe()

    # macOS can shut down a socket that its sender closes while it is still on its way.
    def close_once_received() -> None:
        with their_channel, their_status, open(receipt, "rb") as pipe:
            pipe.read()

    threading.Thread(target=close_once_received, daemon=True).start()
    try:
        socket.send_fds(
            server.control, [kind], [their_channel.fileno(), their_status.fileno(), their_receipt]
        )
    except OSError:
        _close(channel, status)
        raise
    finally:
        os.close(their_receipt)
    return channel, status


def _close(*sockets: socket.socket | None) -> None:
    for connection in filter(None, sockets):
        connection.close()


def _send(channel: socket.socket, message: bytes) -> None:
    """Send without waiting. A long message is taken only once the server has finished importing."""

    def send_rest() -> None:
        with suppress(OSError):
            channel.sendall(message)

    channel.setblocking(False)
    with suppress(OSError):
        message = message[channel.send(message) :]
    channel.setblocking(True)
    if message:
        threading.Thread(target=send_rest, daemon=True).start()


def _ready(sockets: list[socket.socket], seconds: float, event: int = select.POLLIN) -> list[socket.socket]:
    poll = select.poll()
    for connection in sockets:
        poll.register(connection, event)
    ready = dict(poll.poll(seconds * 1000))
    return [connection for connection in sockets if connection.fileno() in ready]


class _WorkerMonitor:
    """Collects one worker's messages until it is done, and enforces its timeout."""

    def __init__(
        self, channel: socket.socket, status: socket.socket, tell: Callable[[str, str], None]
    ) -> None:
        self._status = status
        self._tell = tell
        self._unfinished = {channel: b"", status: b""}
        self._outcome = Outcome()
        self._pid: int | None = None
        self._started: float | None = None
        self._exit: int | None = None
        self._has_ended = False
        """Whether its listener has said that the stage's process is gone."""
        self.is_outdated = False
        """Whether the worker did nothing, because code that its server had imported has been replaced."""
        self.is_unusable = False
        """Whether it did nothing, because its server's import went wrong. The server's parent must do."""

    def follow(self, timeout: float | None, cancelled: threading.Event) -> Outcome:
        outcome, stopped = self._outcome, None
        while not (self._is_done() or cancelled.is_set()):
            for message in self._messages(_POLL_SECONDS):
                self._take(*message)
            if timeout and self._started and not stopped and time.monotonic() - self._started > timeout:
                stopped = f"it ran longer than timeout={timeout:g} seconds, and was stopped."
                with suppress(OSError):
                    self._status.shutdown(socket.SHUT_WR)
        # A process that the stage started may hold the channel open, so take only what is there.
        while not cancelled.is_set() and _ready(list(self._unfinished), 0):
            for message in self._messages(0):
                self._take(*message)
        if self._exit is None and self._pid:
            with suppress(OSError):
                os.killpg(self._pid, signal.SIGKILL)
        if outcome.outputs is None and outcome.error is None:
            outcome.error = stopped or _exit_message(self._exit)
        outcome.seconds = time.monotonic() - self._started if self._started else 0.0
        return outcome

    def _is_done(self) -> bool:
        """Whether the worker has ended, or is small and has sent its outputs, which are its last message.

        A large one is waited for, since the next action may need its memory or its GPU. Its listener is not.
        """
        holds_little = self._has_ended or self._outcome.peak_memory < _SMALL_WORKER_BYTES
        return (self._outcome.outputs is not None and holds_little) or self._status not in self._unfinished

    def _messages(self, seconds: float) -> Iterator[list[Any]]:
        for connection in _ready(list(self._unfinished), seconds):
            try:
                data = connection.recv(1 << 16)
            except OSError:
                data = b""
            *lines, self._unfinished[connection] = (self._unfinished[connection] + data).split(b"\n")
            yield from map(json.loads, lines)
            if not data:
                del self._unfinished[connection]

    def _take(self, kind: str, *values: Any) -> None:
        outcome = self._outcome
        match kind:
            case "pid":
                (self._pid,) = values
            case "exit":
                (self._exit,) = values
            case "ended":
                self._has_ended = True
            case "outdated":
                self.is_outdated = True
            case "unusable":
                self.is_unusable = True
            case "started":
                self._started = time.monotonic()
                self._tell("progress", "")
            case "progress" | "notice":
                self._tell(kind, *values)
            case "warning":
                outcome.warnings += values
            case "fault":
                (outcome.fault,) = values
            case "outputs":
                outcome.outputs, outcome.peak_memory = values
            case "error" | "damage":
                outcome.error, outcome.traceback = values
                outcome.damaged = kind == "damage"
            case _:
                outcome.reported.receive(kind, *values)


def _exit_message(code: int | None) -> str:
    if code is None:
        return "its fork server was killed (SIGKILL) or crashed, perhaps for lack of memory.\nBuild again."
    if code >= 0:
        return f"its process exited with status {code} before the stage had finished."
    return f"its process was {killed_by(-code)}"
