"""Carries a context into new threads. Torch's modes hold only in the thread that entered them."""

import _thread
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any
from unittest.mock import patch


@contextmanager
def in_new_threads(context: Callable[[], AbstractContextManager[object]]) -> Iterator[None]:
    """Each thread that starts during the block runs inside a `context()` of its own, to its end."""
    start, start_new_thread = threading.Thread.start, _thread.start_new_thread

    def inside(function: Callable[..., object]) -> Callable[..., None]:
        def run(*args: Any, **kwargs: Any) -> None:
            with context():
                function(*args, **kwargs)

        return run

    def start_inside(thread: threading.Thread) -> None:
        vars(thread)["run"] = inside(thread.run)
        start(thread)

    with (
        patch.object(threading.Thread, "start", start_inside),
        patch.object(_thread, "start_new_thread", lambda run, *rest: start_new_thread(inside(run), *rest)),
    ):
        yield
