"""Shares the steps of `derive` among processes, since ONNX Runtime's rounding holds the GIL."""

import multiprocessing
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from modelmake.core.base.errors import StageError
from modelmake.core.run.resources import processors

# Fewer values take less time than a process does to start and end.
_VALUES_A_PROCESS = 1 << 24
_CHUNKS_A_PROCESS = 64
_ROUNDING_THREADS = "ORT_INTRA_OP_NUM_THREADS"

Item = TypeVar("Item")
Result = TypeVar("Result")

_inherited: list[Callable[[Any], Any]] = []
"""In a child, the function that it is to call. A fork hands it on with no pickling."""


def map_in_processes(function: Callable[[Item], Result], items: Sequence[Item], values: int) -> list[Result]:
    """`function` of each item, on as many processors as that many `values` of weights can keep busy."""
    count = min(values // _VALUES_A_PROCESS, processors(), len(items))
    with _one_rounding_thread():
        if (pool := _pool(count, function)) is None:
            return list(map(function, items))
        try:
            with pool:
                return list(pool.map(_call, items, chunksize=len(items) // (count * _CHUNKS_A_PROCESS) + 1))
        except BrokenProcessPool as error:
            raise StageError(
                "a process that was computing weights was killed or crashed, perhaps for lack of memory.\n"
                "Build again: the finished weights are kept."
            ) from error


def _pool(count: int, function: Callable[[Any], Any]) -> ProcessPoolExecutor | None:
    """A pool of `count` forks, or None for one, or where the system has no semaphores (no /dev/shm)."""
    if count > 1:
        with suppress(OSError, NotImplementedError):
            return ProcessPoolExecutor(
                count, multiprocessing.get_context("fork"), _inherited.append, (function,)
            )
    return None


def _call(item: object) -> Any:
    return _inherited[0](item)


@contextmanager
def _one_rounding_thread() -> Iterator[None]:
    """Keep ONNX Runtime's rounding to one thread. Others would spin while they wait for a processor."""
    is_ours = _ROUNDING_THREADS not in os.environ
    os.environ.setdefault(_ROUNDING_THREADS, "1")
    try:
        yield
    finally:
        if is_ours:
            del os.environ[_ROUNDING_THREADS]
