"""The worker pool, in the main process: it starts fork servers, sends requests and collects outcomes."""

import os
import select
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace

from modelmake.core.inputs.module_paths import OWN_FOLDER, base_path
from modelmake.core.inputs.reads import parse_read
from modelmake.core.inputs.reads.code import ModelmakeRead
from modelmake.core.settings.context import worker_environment
from modelmake.core.worker.monitor import Outcome, Worker, WorkerMonitor, ready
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
_MOST_IDLE = 4


@dataclass
class _Server:
    control: socket.socket
    status: socket.socket | None
    spare: Worker | None = None
    """A worker that was forked ahead, and waits for its first request."""
    idle: list[Worker] = field(default_factory=list)
    """The workers that have stayed after an action. The one that has waited longest is first."""

    def is_alive(self) -> bool:
        return not ready([self.control], 0, select.POLLHUP)

    def take_worker(self, request: WorkRequest) -> Worker:
        """An idle worker that suits the request, at best one that had its inputs, or else a new one."""
        if suitable := [worker for worker in reversed(self.idle) if _suits(worker, request)]:
            worker = max(suitable, key=lambda w: (len(w.bundles & request.bundles), bool(w.packages)))
            self.idle.remove(worker)
        elif self.spare:
            worker, self.spare = self.spare, None
        else:
            return Worker(*_fork(self, FORK_WORKER))
        if worker.is_alive():
            return worker
        worker.close()
        return self.take_worker(request)

    def fork_spare(self) -> None:
        """Have the next action's worker forked while this one's runs."""
        with suppress(OSError):
            self.spare = self.spare or Worker(*_fork(self, FORK_WORKER))

    def keep(self, worker: Worker, request: WorkRequest) -> None:
        """Keep a worker that has run `request` for a later one."""
        worker.bundles = request.bundles
        self.idle.append(worker)
        self.end_idle(_MOST_IDLE)

    def end_idle(self, but: int = 0) -> None:
        """End the idle workers, `but` for some that have waited least."""
        while len(self.idle) > but:
            self.idle.pop(0).close()

    def close(self) -> None:
        _close(self.control, self.status, self.spare, *self.idle)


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

    def end_idle_workers(self) -> None:
        """End the workers that have stayed after an action, and so free what they hold."""
        with self._lock:
            for server in self._servers.values():
                server.end_idle()

    def is_importing(self) -> bool:
        with self._lock:
            controls = [server.control for server in self._servers.values()]
            return len(ready(controls, 0)) < len(controls)

    def is_warm(self, preload: tuple[str, ...], seconds: float) -> bool:
        """Whether a preload's server finishes importing, or dies, within `seconds`."""
        with self._lock:
            control = (self._servers.get(preload) or self._server(preload)).control.dup()
        with control:
            return bool(ready([control], seconds))

    def run(
        self,
        request: WorkRequest,
        preload: tuple[str, ...],
        timeout: float | None,
        tell: Callable[[str, str], None],
        cancelled: threading.Event,
    ) -> Outcome:
        """Run a request in a worker. `tell` is given the stage's "progress" and "notice" messages."""
        wanted = preload
        while True:
            with self._lock:
                worker = (server := self._server(preload)).take_worker(request)
                self._running.append(preload)
            # A priority is lowered from where it stands, so only once.
            is_lowered, worker.low_priority = worker.low_priority, request.low_priority
            sent = replace(request, low_priority=False) if is_lowered else request
            _send(worker.channel, encode_request(sent))
            with self._lock:
                server.fork_spare()
            monitor = WorkerMonitor(worker, tell)
            try:
                outcome = monitor.follow(timeout, cancelled)
            except BaseException:
                worker.close()
                raise
            with self._lock:
                self._running.remove(preload)
                is_wanted = self._servers.get(preload) is server and (
                    self.is_importing() or not worker.low_priority
                )
                if monitor.stays and is_wanted and _is_accounted_for(worker, request, outcome):
                    server.keep(worker, request)
                else:
                    worker.close()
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


def _suits(worker: Worker, request: WorkRequest) -> bool:
    """Whether a worker that has stayed may take a request. A priority that was lowered cannot be raised."""
    is_allowed = request.args.is_check or not worker.packages
    return request.shares_worker and is_allowed and (request.low_priority or not worker.low_priority)


def _is_accounted_for(worker: Worker, request: WorkRequest, outcome: Outcome) -> bool:
    """Whether all that a worker holds is known: our own code, and the packages that checks have imported."""
    read_no_file = all(isinstance(parse_read(read), ModelmakeRead) for read in outcome.reported.values)
    return read_no_file and (request.args.is_check or not worker.packages)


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


def _close(*sockets: socket.socket | Worker | None) -> None:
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
