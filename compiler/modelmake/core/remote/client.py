"""Sends requests to the remote, behind a circuit breaker.

The backends retry. The breaker opens when a request fails for good, or when the build has waited
`MODELMAKE_REMOTE_TIMEOUT` seconds in all for slow requests. A timeout for each request would not be enough:
a remote that takes a second over each of a thousand requests would never reach it.
"""

import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager, nullcontext
from functools import cached_property
from typing import TypeVar

from modelmake.core.base.extras import how_to_install
from modelmake.core.remote.backends.interface import Backend, BackendError
from modelmake.core.settings.remote import RemoteSettings

T = TypeVar("T")

FORMAT = 1

# A request is slow if it takes longer than this latency, plus a second for each MiB in flight.
_LATENCY = 0.3
_MIB = 1 << 20
_POLL_SECONDS = 0.05


class UnavailableError(Exception):
    """The circuit breaker is open. The reason has been reported already."""


def path_of(section: str, name: str) -> str:
    return f"remote-v{FORMAT}/{section}/{name[:2]}/{name}"


class RemoteClient:
    """One build's connection to the remote. `on_failure` is called at most once, with what went wrong."""

    def __init__(self, settings: RemoteSettings, on_failure: Callable[[str], None]) -> None:
        self._settings = settings
        self._health = settings.health
        self._on_failure = on_failure
        self._closed = False
        self._lock = threading.RLock()
        self._waiters = 0
        self._counted_until = 0.0
        self._sizes_in_flight: list[int] = []
        # Slow start: on a narrow link, eight large transfers at once would all time out.
        self._large_transfers = threading.Semaphore(1)

    @property
    def writable(self) -> bool:
        return self._settings.writable and not (self._health.failure or self._closed)

    def get(self, section: str, name: str, limit: int, expected: int = 0) -> bytes | None:
        return self._request(lambda backend: backend.get(path_of(section, name), limit), expected)

    def has(self, section: str, name: str, size: int) -> bool:
        return self._request(lambda backend: backend.has(path_of(section, name), size), 0)

    def put(self, section: str, name: str, data: bytes) -> None:
        self._request(lambda backend: backend.put(path_of(section, name), data), len(data), writing=True)

    def close(self) -> None:
        self._closed = True

    @contextmanager
    def blocking(self) -> Iterator[None]:
        """Mark the build as waiting for the remote. At other times, slow uploads do not count."""
        with self._lock:
            if not self._waiters:
                self._counted_until = time.monotonic()
            self._waiters += 1
        try:
            yield
        finally:
            with self._lock:
                self._waiters -= 1

    def note_hit(self, seconds_saved: float) -> None:
        """Subtract the run time that a cache hit saved from the time spent on slow requests."""
        with self._lock:
            self._health.slow_seconds = max(0.0, self._health.slow_seconds - seconds_saved)

    def _request(self, send: Callable[[Backend], T], size: int, *, writing: bool = False) -> T:
        with self._large_transfers if size > _MIB else nullcontext():
            self._check(writing)
            self._sizes_in_flight.append(size)
            try:
                return self._wait(_in_thread(send, self._backend), size, writing)
            except BackendError as error:
                self._give_up(str(error), only_writing=writing)
                raise UnavailableError from error
            finally:
                self._sizes_in_flight.remove(size)

    def _wait(self, answer: Future[T], size: int, writing: bool) -> T:
        started, allowed, timeout = time.monotonic(), _LATENCY, self._settings.timeout
        while not answer.done():
            self._check(writing)
            allowed = max(allowed, _LATENCY + sum(self._sizes_in_flight) / _MIB)
            wait([answer], _POLL_SECONDS)
            if time.monotonic() - started > min(allowed, timeout - self._health.slow_seconds):
                # The second bound leaves out the time for which this process was suspended.
                self._count_slow(since=max(started, time.monotonic() - allowed - 1))
        if size > _MIB and time.monotonic() - started < timeout / 4:
            self._large_transfers.release()
        return answer.result()

    def _count_slow(self, since: float) -> None:
        """Add a slow request's time to the total. Requests that overlap count once."""
        with self._lock:
            now, timeout = time.monotonic(), self._settings.timeout
            if self._waiters:
                self._health.slow_seconds += now - max(since, self._counted_until)
                self._counted_until = now
            if self._health.slow_seconds > timeout:
                remedy = "To wait longer, set MODELMAKE_REMOTE_TIMEOUT"
                self._give_up(f"it is too slow, and has cost {timeout:g} seconds. {remedy}")

    def _check(self, writing: bool) -> None:
        if self._closed or not (self.writable if writing else self._health.readable):
            raise UnavailableError

    def _give_up(self, reason: str, *, only_writing: bool = False) -> None:
        with self._lock:
            if not (self._health.failure or self._closed):
                self._health.failure = f"the remote cache at {self._settings.label} failed: {reason}."
                self._on_failure(self._health.failure)
            if not (only_writing or self._closed):
                self._health.readable = False

    @cached_property
    def _backend(self) -> Backend:
        if self._settings.scheme == "file":
            from modelmake.core.remote.backends.folder import FolderBackend

            return FolderBackend(self._settings)
        if self._settings.scheme != "s3":
            from modelmake.core.remote.backends.http import HttpBackend

            return HttpBackend(self._settings)
        try:
            from modelmake.core.remote.backends.s3 import S3Backend
        except ImportError as error:
            raise BackendError(f"it needs botocore. {how_to_install('s3')}") from error
        return S3Backend(self._settings)


def _in_thread(send: Callable[[Backend], T], backend: Backend) -> Future[T]:
    """Run a request in a daemon thread. A hung mount or DNS look-up cannot be interrupted, only abandoned."""
    answer = Future[T]()

    def run() -> None:
        try:
            answer.set_result(send(backend))
        except BaseException as error:
            answer.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return answer
