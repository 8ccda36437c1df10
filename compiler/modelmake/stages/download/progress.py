"""Reports how far a download has come."""

import time

from modelmake.core.worker.job import Job

_SECONDS_BETWEEN_REPORTS = 0.2


class Progress:
    def __init__(self, job: Job, name: str) -> None:
        self._job = job
        self._name = name
        self._next = 0.0

    def report(self, done: float, total: float | None) -> None:
        if time.monotonic() >= self._next or done == total:
            self._next = time.monotonic() + _SECONDS_BETWEEN_REPORTS
            whole = f" of {total / 1e6:,.1f}" if total else ""
            self._job.progress(f"{self._name}: {done / 1e6:,.1f}{whole} MB")
