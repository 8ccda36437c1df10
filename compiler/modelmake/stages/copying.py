"""Shares the copying of large tensors among a few threads."""

from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from modelmake.core.run.resources import processors

# The time of a smaller tensor goes to Python, of which threads run no more than one does.
_LARGE = 1 << 18
_MOST_THREADS = 4

Key = TypeVar("Key")
Result = TypeVar("Result")


def copy_each(copy: Callable[[Key], Result], sizes: Mapping[Key, int]) -> dict[Key, Result]:
    """`copy` of each key, in their order. Those whose `sizes` in bytes are small stay on this thread."""
    if not (large := [key for key, size in sizes.items() if size >= _LARGE]):
        return {key: copy(key) for key in sizes}
    pool = ThreadPoolExecutor(min(processors(), _MOST_THREADS))
    try:
        started = {key: pool.submit(copy, key) for key in large}
        return {key: started[key].result() if key in started else copy(key) for key in sizes}
    finally:
        pool.shutdown(cancel_futures=True)
