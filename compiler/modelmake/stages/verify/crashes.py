"""Finds out in a child process whether a run would crash.

Some of ONNX Runtime's kernels, such as GRU, abort the process on an empty tensor.
"""

import multiprocessing
import signal
from contextlib import suppress

from modelmake.runtime.errors import ModelError
from modelmake.runtime.tensors import Values
from modelmake.stages.verify.interface import Runner

_SECONDS_TO_WAIT = 30


class CrashError(ModelError):
    """A run ends its process with a signal."""


def guarded(run: Runner) -> Runner:
    """Wrap `run`, so that it raises `CrashError` where an empty input would crash it."""
    safe: list[set[tuple[str, int]]] = [set()]

    def run_guarded(feeds: Values) -> Values:
        empty_axes = {
            (name, axis) for name, array in feeds.items() for axis, size in enumerate(array.shape) if not size
        }
        if empty_axes not in safe:
            _run_in_child(run, feeds)
            safe.append(empty_axes)
        return run(feeds)

    return run_guarded


def _run_in_child(run: Runner, feeds: Values) -> None:
    def attempt() -> None:
        # The real run, which follows, raises the same error.
        with suppress(Exception):
            run(feeds)

    child = multiprocessing.get_context("fork").Process(target=attempt)
    child.start()
    child.join(_SECONDS_TO_WAIT)
    if (code := child.exitcode) is None:
        child.kill()
        child.join()
    elif code < 0:
        raise CrashError(f"ONNX Runtime crashes with {signal.Signals(-code).name}")
