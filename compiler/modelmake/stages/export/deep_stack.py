"""Room for recursion: torch and sympy recurse over a model's layers, and there may be thousands."""

import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")

_FRAMES = 100_000
_STACK_BYTES = 512 << 20


def with_deep_stack(function: Callable[[], T]) -> T:
    """Only a new thread can be given a larger stack. Its pages cost nothing until they are used."""
    frames, size = sys.getrecursionlimit(), threading.stack_size(_STACK_BYTES)
    sys.setrecursionlimit(max(frames, _FRAMES))
    try:
        with ThreadPoolExecutor(1) as pool:
            future = pool.submit(function)
            threading.stack_size(size)
            return future.result()
    finally:
        sys.setrecursionlimit(frames)
