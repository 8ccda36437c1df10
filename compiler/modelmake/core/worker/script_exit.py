"""Ends the user's step as Python ends a script, and fails it if any of its work is lost or unfinished."""

import atexit
import gc
import io
import sys
import threading
import time
from _io import _IOBase
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from multiprocessing import active_children
from textwrap import shorten

from modelmake.core.base.errors import StageError
from modelmake.core.worker.lost_errors import LostErrors, OwnProcesses
from modelmake.core.worker.processes import running_children

# A process that has just been told to end needs a moment for it.
_SECONDS_TO_END = 0.2


@contextmanager
def leaving_no_process(step: str, helpers: Sequence[str]) -> Iterator[None]:
    """Fail if a process that is started in the block outlives it, unless its command names a helper."""
    before = running_children()
    yield
    deadline = time.monotonic() + _SECONDS_TO_END
    while left := [
        command
        for pid, command in running_children().items()
        if pid not in before and not any(helper in command for helper in helpers)
    ]:
        if time.monotonic() > deadline:
            raise _still_running(step, f"`{shorten(left[0], 200)}`")
        time.sleep(0.005)


@contextmanager
def as_script(step: str) -> Iterator[None]:
    """After the block, wait for its threads and `multiprocessing` processes, and run its exit functions.

    Python only prints what those raise. Here it fails the step.
    """
    errors, own = LostErrors(), OwnProcesses()
    yield
    threading._shutdown()  # type: ignore[attr-defined]
    # The exit functions kill daemon processes and pools, whatever they are doing.
    for process in active_children():
        if process.daemon and process in own:
            process.join(_SECONDS_TO_END)
            if process.is_alive():
                raise _still_running(step, f'its daemon process "{process.name}"')
    if _has_busy_pool():
        raise _still_running(step, "a task in its multiprocessing pool")
    atexit._run_exitfuncs()
    if lost := errors.first():
        where, error = lost
        raise StageError(f"{step}: {where} raised {type(error).__name__}: {error}") from error
    if failure := own.first_failure():
        name, status = failure
        raise StageError(
            f'{step}: the process "{name}" ended with status {status}.\n'
            "If the step can do without it, have it check that process's exitcode."
        )


def close_files() -> None:
    """Close the files that are still open for writing, since each may be short of its last writes."""
    gc.collect()
    # This is the base of `io.IOBase`, which is an abstract class and so slow to test for.
    files = [found for found in gc.get_objects() if issubclass(type(found), _IOBase)]
    # Text may lie over gzip, and that over a buffer. Each writes its end into the one below.
    files.sort(key=lambda f: (not isinstance(f, io.TextIOBase), type(f).__module__ == "_io"))
    for file in files:
        # ValueError is for one that is closed or detached already.
        with suppress(ValueError):
            if file.writable() and file not in (sys.__stdout__, sys.__stderr__):
                file.close()


def _still_running(step: str, work: str) -> StageError:
    return StageError(
        f"{step} ended while {work} was still running, so its files may be incomplete.\n"
        "Have the step wait for that to end, or stop it and then wait."
    )


def _has_busy_pool() -> bool:
    if (module := sys.modules.get("multiprocessing.pool")) is None:
        return False
    pools = (found for found in gc.get_objects() if issubclass(type(found), module.Pool))
    return any(getattr(pool, "_cache", None) and pool._state != module.TERMINATE for pool in pools)
