"""How a command is stopped from outside."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def interruptible() -> Iterator[None]:
    """Make SIGTERM raise KeyboardInterrupt, as Ctrl-C does, and ignore a second one of either."""
    numbers = (signal.SIGINT, signal.SIGTERM)

    def interrupt(*_: object) -> None:
        for number in numbers:
            signal.signal(number, signal.SIG_IGN)
        raise KeyboardInterrupt

    def unraisable(report: Any) -> None:
        """Python drops an exception that lands in a finalizer, so the signal is sent again."""
        if report.exc_type is not KeyboardInterrupt:
            plain_hook(report)
            return
        for number in numbers:
            signal.signal(number, interrupt)
        threading.Timer(0.01, signal.pthread_kill, (threading.get_ident(), signal.SIGINT)).start()

    previous = [signal.signal(number, interrupt) for number in numbers]
    plain_hook, sys.unraisablehook = sys.unraisablehook, unraisable
    try:
        yield
    finally:
        sys.unraisablehook = plain_hook
        for number, handler in zip(numbers, previous, strict=True):
            signal.signal(number, handler)
