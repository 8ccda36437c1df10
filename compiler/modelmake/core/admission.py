"""Decides when a worker may start: by the number of jobs, and by memory."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


class StoppedError(Exception):
    """The build is not starting any more work."""


class Admission:
    def __init__(self, jobs: int, memory: int, stopped: threading.Event) -> None:
        self._jobs = jobs
        self._memory = memory
        self._stopped = stopped
        self._running: list[int] = []
        self._waiting: list[object] = []
        self._changed = threading.Condition()

    @contextmanager
    def turn(self, memory: int) -> Iterator[None]:
        """First come, first served. Work that needs more than there is runs too, but alone."""
        with self._changed:
            self._waiting.append(ticket := object())
            while not (self._stopped.is_set() or (self._waiting[0] is ticket and self._fits(memory))):
                self._changed.wait(0.1)
            self._waiting.remove(ticket)
            self._changed.notify_all()
            if self._stopped.is_set():
                raise StoppedError
            self._running.append(memory)
        try:
            yield
        finally:
            with self._changed:
                self._running.remove(memory)
                self._changed.notify_all()

    def _fits(self, memory: int) -> bool:
        return not self._running or (
            len(self._running) < self._jobs and sum(self._running) + memory <= self._memory
        )


def processors() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def available_memory() -> int:
    """The least of what the machine has free and what a container's limit leaves."""
    amounts = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    with suppress(OSError, IndexError):
        amounts.append(int(Path("/proc/meminfo").read_text().split("MemAvailable:")[1].split()[0]) << 10)
    groups = [Path("/sys/fs/cgroup")]
    with suppress(OSError, IndexError):
        own = Path(Path("/proc/self/cgroup").read_text().split("0::/")[1].partition("\n")[0])
        groups += [groups[0] / folder for folder in (own, *own.parents)]
    for limit in (*(group / "memory.max" for group in groups), groups[0] / "memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):
            amounts.append(int(limit.read_text()))
    return min(amounts)
