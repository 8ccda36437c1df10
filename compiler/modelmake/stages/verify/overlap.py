"""Runs a check's artifact and its source at the same time."""

from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait

from modelmake.runtime.tensors import Values
from modelmake.stages.verify.cases import Case
from modelmake.stages.verify.interface import Runner


def overlapped(cases: Iterator[Case], run: Runner) -> Iterator[tuple[Case, Future[Values]]]:
    """Each case with the outcome of `run` on it, which ran while the next case was being made.

    So `run` gets only inputs that the source has accepted, and nothing runs while the caller has a case.
    """
    with ThreadPoolExecutor(1) as thread:
        following = next(cases, None)
        while case := following:
            outcome = thread.submit(run, case.feeds)
            try:
                following = next(cases, None)
            finally:
                # An error in making the next case must not hide a mismatch in this one.
                wait([outcome])
                yield case, outcome
