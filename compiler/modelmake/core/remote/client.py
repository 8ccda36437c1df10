"""The line to a remote: it retries requests, and gives the remote up once that has cost too much.

Time that the build spends waiting for a request is lost, unless the answer comes in fair time for its size,
or saves us an action. So a remote that hangs, lags or trickles runs out of patience, however many requests
are under way, and one that is moving gigabytes does not.
"""

import random
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from functools import partial
from typing import TypeVar

from modelmake.core.remote.backends.interface import Backend, BackendError, PassingError
from modelmake.core.settings.remote import RemoteSettings

T = TypeVar("T")

FORMAT = 1

_PAUSES = (0.1, 0.2, 0.4, 0.8, 1.6, 3.2)
_FAIR_LATENCY = 0.3
_FAIR_BYTES_A_SECOND = 1 << 20
_TICK = 0.05
# Transfers that share a narrow link all end late. So few start at first, and more as they prove quick.
_FIRST_WINDOW = 4 << 20
_QUICK_SHARE_OF_PATIENCE = 0.25


class UnavailableError(Exception):
    """The remote has been given up on, and the reason told."""


def path_of(section: str, name: str) -> str:
    return f"remote-v{FORMAT}/{section}/{name[:2]}/{name}"


class RemoteClient:
    """`on_failure` is called at most once, with what went wrong."""

    def __init__(self, settings: RemoteSettings, on_failure: Callable[[str], None]) -> None:
        self._settings = settings
        self._standing = settings.standing
        self._closed = False
        self._on_failure = on_failure
        self._backend: Backend | None = None
        self._changed = threading.Condition()
        self._waiters = 0
        self._counted_until = 0.0
        self._requests = 0
        self._bytes = 0
        self._window = _FIRST_WINDOW

    @property
    def readable(self) -> bool:
        return self._standing.readable and not self._closed

    @property
    def writable(self) -> bool:
        return self._settings.writable and not (self._standing.failure or self._closed)

    @contextmanager
    def awaited(self) -> Iterator[None]:
        """The build is held up meanwhile. An upload that goes on beside it costs nothing."""
        with self._changed:
            self._waiters += 1
        try:
            yield
        finally:
            with self._changed:
                self._waiters -= 1

    def repay(self, seconds: float) -> None:
        with self._changed:
            self._standing.seconds_lost = max(0.0, self._standing.seconds_lost - seconds)

    def get(self, section: str, name: str, limit: int, expected: int = 0) -> bytes | None:
        return self._request(lambda backend: backend.get(path_of(section, name), limit), expected)

    def has(self, section: str, name: str, size: int) -> bool:
        return self._request(lambda backend: backend.has(path_of(section, name), size), 0)

    def put(self, section: str, name: str, data: bytes) -> None:
        self._request(lambda backend: backend.put(path_of(section, name), data), len(data), writing=True)

    def close(self) -> None:
        self._closed = True

    def _request(self, work: Callable[[Backend], T], size: int, *, writing: bool = False) -> T:
        try:
            backend = self._enter(size, writing)
            started, answer = time.monotonic(), Future[T]()
            under_way, lost_before = self._bytes, self._standing.seconds_lost
            try:
                # Nothing can interrupt a hung mount or name look-up, so it gets a thread that we can leave.
                threading.Thread(target=self._try, args=(partial(work, backend), answer), daemon=True).start()
                while not wait([answer], _TICK).done:
                    self._count()
                    self._check_patience()
                    self._check(writing)
                result = answer.result()
            finally:
                seconds, under_way = time.monotonic() - started, max(under_way, self._bytes)
                self._leave(size, seconds)
        except BackendError as error:
            self._give_up(str(error), only_writing=writing)
            raise UnavailableError from error
        # A transfer shares the link with those beside it. A document's size is known only now.
        moved = under_way if size else len(result) if isinstance(result, bytes) else 0
        if seconds <= _FAIR_LATENCY + moved / _FAIR_BYTES_A_SECOND:
            # Only what was counted meanwhile, so that no second is given back twice.
            with self._changed:
                self._standing.seconds_lost = min(self._standing.seconds_lost, lost_before)
        self._check_patience()
        return result

    def _try(self, work: Callable[[], T], answer: "Future[T]") -> None:
        try:
            answer.set_result(self._with_retries(work))
        except BaseException as error:
            answer.set_exception(error)

    def _with_retries(self, work: Callable[[], T]) -> T:
        for pause in _PAUSES:
            try:
                return work()
            except PassingError as error:
                if not self.readable or self._standing.seconds_lost + error.pause > self._settings.patience:
                    raise
                time.sleep(max(error.pause, pause * random.uniform(0.75, 1.25)))
        return work()

    def _enter(self, size: int, writing: bool) -> Backend:
        with self._changed:
            self._check(writing)
            self._backend = self._backend or _open(self._settings)
            while size and self._bytes and self._bytes + size > self._window:
                self._changed.wait(_TICK)
                self._check(writing)
            if not self._requests:
                self._counted_until = time.monotonic()
            self._requests += 1
            self._bytes += size
            return self._backend

    def _leave(self, size: int, seconds: float) -> None:
        with self._changed:
            self._count()
            self._requests -= 1
            self._bytes -= size
            self._window += size if seconds < _QUICK_SHARE_OF_PATIENCE * self._settings.patience else 0
            self._changed.notify_all()

    def _count(self) -> None:
        with self._changed:
            now = time.monotonic()
            if self._waiters:
                # A longer gap means that this process stood still, which is not the remote's fault.
                self._standing.seconds_lost += min(now - self._counted_until, 1.0)
            self._counted_until = now

    def _check_patience(self) -> None:
        if self._standing.seconds_lost > self._settings.patience:
            self._give_up(
                f"it is too slow, and has cost {self._settings.patience:g} seconds. "
                "To wait longer, set MODELMAKE_REMOTE_TIMEOUT",
                only_writing=False,
            )

    def _check(self, writing: bool) -> None:
        if not (self.writable if writing else self.readable):
            raise UnavailableError

    def _give_up(self, reason: str, *, only_writing: bool) -> None:
        with self._changed:
            standing = self._standing
            if not (standing.failure or self._closed):
                standing.failure = f"the remote cache at {self._settings.label} failed: {reason}."
                self._on_failure(standing.failure)
            if not (only_writing or self._closed):
                standing.readable = False


def _open(settings: RemoteSettings) -> Backend:
    if settings.scheme == "file":
        from modelmake.core.remote.backends.folder import FolderBackend

        return FolderBackend(settings)
    if settings.scheme != "s3":
        from modelmake.core.remote.backends.http import HttpBackend

        return HttpBackend(settings)
    try:
        from modelmake.core.remote.backends.s3 import S3Backend
    except ImportError as error:
        raise BackendError('it needs obstore. Run `pip install "modelmake[s3]"`') from error
    return S3Backend(settings)
