"""Follows a worker through one action, in the main process, and gives the outcome."""

import json
import os
import select
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from modelmake.core.tracking.reported_reads import ReportedReads
from modelmake.core.worker.error_messages import killed_by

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


@dataclass(eq=False)
class Worker:
    """The main process's end of a worker, and what its earlier actions have left in it."""

    channel: socket.socket
    status: socket.socket
    pid: int | None = None
    packages: set[str] = field(default_factory=set)
    """The top-level modules that it has imported, beyond those of its server."""
    bundles: set[str] = field(default_factory=set)
    """The inputs of its last action."""
    low_priority: bool = False

    def is_alive(self) -> bool:
        """A worker sends nothing while it has no request, so a readable channel means that it was killed."""
        return not ready([self.channel], 0)

    def close(self) -> None:
        """Have its server end it."""
        self.channel.close()
        self.status.close()


def ready(sockets: list[socket.socket], seconds: float, event: int = select.POLLIN) -> list[socket.socket]:
    poll = select.poll()
    for connection in sockets:
        poll.register(connection, event)
    ready = dict(poll.poll(seconds * 1000))
    return [connection for connection in sockets if connection.fileno() in ready]


class WorkerMonitor:
    """Collects one worker's messages until it is done, and enforces its timeout."""

    def __init__(self, worker: Worker, tell: Callable[[str, str], None]) -> None:
        self._worker = worker
        self._status = worker.status
        self._tell = tell
        self._unfinished = {worker.channel: b"", worker.status: b""}
        self._outcome = Outcome()
        self._started: float | None = None
        self._exit: int | None = None
        self._has_ended = False
        """Whether its listener has said that the stage's process is gone."""
        self.is_outdated = False
        """Whether the worker did nothing, because code that its server had imported has been replaced."""
        self.is_unusable = False
        """Whether it did nothing, because its server's import went wrong. The server's parent must do."""
        self.stays = False
        """Whether it waits for another request, now that it has sent its outputs."""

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
        while not cancelled.is_set() and ready(list(self._unfinished), 0):
            for message in self._messages(0):
                self._take(*message)
        self.stays = self.stays and outcome.outputs is not None and self._exit is None and not stopped
        if self._exit is None and self._worker.pid and not self.stays:
            with suppress(OSError):
                os.killpg(self._worker.pid, signal.SIGKILL)
        # An import is seen only the first time, so each action counts as having made those before it.
        outcome.reported.modules |= self._worker.packages
        if outcome.outputs is None and outcome.error is None:
            outcome.error = stopped or _exit_message(self._exit)
        outcome.seconds = time.monotonic() - self._started if self._started else 0.0
        return outcome

    def _is_done(self) -> bool:
        """Whether the worker has ended, or is small and has sent its outputs, which are its last message.

        A large one is waited for, since the next action may need its memory or its GPU. Its listener is not.
        """
        holds_little = self.stays or self._has_ended or self._outcome.peak_memory < _SMALL_WORKER_BYTES
        return (self._outcome.outputs is not None and holds_little) or self._status not in self._unfinished

    def _messages(self, seconds: float) -> Iterator[list[Any]]:
        for connection in ready(list(self._unfinished), seconds):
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
                (self._worker.pid,) = values
            case "exit":
                (self._exit,) = values
            case "ended":
                self._has_ended = True
            case "stays":
                self.stays = True
                self._worker.packages.update(values)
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
