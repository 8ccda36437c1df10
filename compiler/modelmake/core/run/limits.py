"""Limits how many actions run at once, by the number of jobs and by memory."""

import math
import threading
import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager

from modelmake.core.base.errors import StoppedError

# A reservation expires, so that work that is still hashing or downloading does not hold a job slot.
_SECONDS_RESERVED = 0.1


class JobLimits:
    """Hands out job slots by priority. An importing fork server takes one, since others wait for it."""

    def __init__(
        self, jobs: int, memory: int, stopped: threading.Event, is_importing: Callable[[], bool]
    ) -> None:
        self._is_importing = is_importing
        self.jobs = jobs
        self._memory = memory
        self._stopped = stopped
        self._running: list[int] = []
        self._large_waiting: set[Hashable] = set()
        self._large_running = 0
        self._waiting: dict[Hashable, float] = {}
        self._expected: dict[Hashable, tuple[float, float]] = {}
        self._changed = threading.Condition()
        self._beside = 0
        self._is_taken = False
        """Whether work that must be alone is running."""

    def expect(self, work: Hashable, priority: float) -> None:
        """Reserve a slot, against lower priorities, for `work` that is about to ask for its turn."""
        with self._changed:
            self._expected[work] = (priority, time.monotonic() + _SECONDS_RESERVED)

    def forget(self, work: Hashable) -> None:
        """Cancel a reservation."""
        with self._changed:
            if self._expected.pop(work, None):
                self._changed.notify_all()

    @contextmanager
    def beside(self) -> Iterator[None]:
        """Hold work that needs no slot, such as copying, apart from work that must be alone."""
        with self._changed:
            self._changed.wait_for(lambda: not self._is_taken)
            self._beside += 1
        try:
            yield
        finally:
            with self._changed:
                self._beside -= 1

    @contextmanager
    def turn(
        self, work: Hashable, priority: float, memory: int, *, alone: bool = False, is_large: bool = False
    ) -> Iterator[None]:
        """Wait for a slot and hold it. Ties go by arrival. Work that exceeds the memory runs alone.

        Work that must be `alone` waits until all else that can run has done so. Work that `is_large` gets
        half of the slots at most, which keeps the build's memory down.
        """
        with self._changed:
            self._expected.pop(work, None)
            self._waiting[work] = -math.inf if alone else priority
            if is_large:
                self._large_waiting.add(work)
            while not (self._stopped.is_set() or self._may_start(work, memory, alone)):
                self._changed.wait(_SECONDS_RESERVED / 2)
            del self._waiting[work]
            self._large_waiting.discard(work)
            self._changed.notify_all()
            if self._stopped.is_set():
                raise StoppedError
            self._running.append(memory)
            self._large_running += is_large
            self._is_taken = alone
        try:
            yield
        finally:
            with self._changed:
                self._running.remove(memory)
                self._large_running -= is_large
                self._is_taken = False
                self._changed.notify_all()

    def _may_start(self, work: Hashable, memory: int, alone: bool) -> bool:
        held = self._large_waiting if self._large_running >= max(self.jobs // 2, 1) else ()
        free = (other for other in self._waiting if other not in held)
        if self._is_taken or max(free, key=self._waiting.__getitem__, default=None) != work:
            return False
        now = time.monotonic()
        self._expected = {other: kept for other, kept in self._expected.items() if kept[1] > now}
        if alone:
            return not (self._running or self._expected or self._beside or self._is_importing())
        ahead = sum(priority > self._waiting[work] for priority, _ in self._expected.values())
        fits = not self._running or sum(self._running) + memory <= self._memory
        slots = self.jobs - 1 if self.jobs > 1 and self._is_importing() else self.jobs
        return fits and len(self._running) + ahead < slots
