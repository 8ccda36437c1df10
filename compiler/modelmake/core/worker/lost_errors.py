"""Collects the exceptions that never reach a step: those of its threads, and of futures that it ignores."""

import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from types import FrameType
from typing import Any
from weakref import WeakSet

from modelmake.core.inputs.module_paths import is_user_file


class LostErrors:
    """The exceptions of this process's threads and futures. Making one hooks into both for good."""

    def __init__(self) -> None:
        self._of_threads: list[tuple[str, BaseException]] = []
        self._of_futures: dict[Future[Any], BaseException] = {}
        self._asked: WeakSet[Future[Any]] = WeakSet()
        self._hook_threads()
        self._hook_futures()

    def first(self) -> tuple[str, BaseException] | None:
        """Where an exception was lost, in words, and that exception."""
        if self._of_threads:
            return self._of_threads[0]
        # A step that has looked at one failure knows of them. `map` shows only its first, for one.
        if self._of_futures and self._asked.isdisjoint(self._of_futures):
            return "a task whose result was never asked for", next(iter(self._of_futures.values()))
        return None

    def _hook_threads(self) -> None:
        show = threading.excepthook

        def note(args: threading.ExceptHookArgs) -> None:
            error = args.exc_value
            if error is not None and not (isinstance(error, SystemExit) and not error.code):
                self._of_threads.append((f'the thread "{args.thread.name if args.thread else ""}"', error))
            show(args)

        threading.excepthook = note

    def _hook_futures(self) -> None:
        initialize, exception = Future.__init__, Future.exception

        def note_end(future: Future[Any]) -> None:
            if not future.cancelled() and (error := exception(future)) is not None:
                self._of_futures[future] = error

        def note_start(future: Future[Any]) -> None:
            initialize(future)
            if _is_submitted_by_user(sys._getframe(1)):
                future.add_done_callback(note_end)

        def noting(method: Callable[..., Any]) -> Callable[..., Any]:
            def ask(future: Future[Any], timeout: float | None = None) -> Any:
                self._asked.add(future)
                return method(future, timeout)

            return ask

        hooks = {"__init__": note_start, "result": noting(Future.result), "exception": noting(exception)}
        for name, hook in hooks.items():
            setattr(Future, name, hook)


def _is_submitted_by_user(frame: FrameType) -> bool:
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("concurrent.futures"):
        frame = frame.f_back
    return is_user_file(frame.f_code.co_filename)
