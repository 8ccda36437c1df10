"""Runs a check's artifact and its source at the same time."""

from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait

from modelmake.runtime.tensors import Values
from modelmake.stages.verify.cases import Case
from modelmake.stages.verify.interface import Runner

Started = tuple[Case, Future[Values] | None]
"""A case, with the artifact's outcome on it if that has run."""


class Overlap:
    """Runs the artifact on one case in another thread, while the source makes the next.

    So the artifact gets only inputs that the source has accepted, and nothing runs while a case is judged.
    An empty input runs alone: it is first tried in a fork, which can hang a library in another thread.
    """

    def __init__(self, artifact: Runner, source: Runner, *, is_on: bool) -> None:
        self._artifact, self._source, self._is_on = artifact, source, is_on
        self._running: list[Future[Values]] = []

    def run_source(self, feeds: Values) -> Values:
        if _has_empty(feeds):
            wait(self._running)
        return self._source(feeds)

    def started(self, cases: Iterator[Case]) -> Iterator[Started]:
        """Start the artifact on each of `cases`, which are made with `run_source`."""
        with ThreadPoolExecutor(1) as thread:
            following = next(cases, None)
            while case := following:
                if not self._is_on or _has_empty(case.feeds):
                    yield case, None
                    following = next(cases, None)
                    continue
                self._running = [outcome := thread.submit(self._artifact, case.feeds)]
                try:
                    following = next(cases, None)
                finally:
                    # An error in making the next case must not hide a mismatch in this one.
                    wait(self._running)
                    yield case, outcome


def _has_empty(feeds: Values) -> bool:
    return any(array.size == 0 for array in feeds.values())
