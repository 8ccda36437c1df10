"""Collects the failures that never reach a step: those of its threads, and of the work that it ignores."""

import os
import signal
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from multiprocessing.pool import ApplyResult
from multiprocessing.process import BaseProcess
from types import FrameType
from typing import Any
from weakref import WeakSet

from modelmake.core.inputs.module_paths import is_user_file

_POOLS = ("concurrent.futures", "multiprocessing.pool")


class LostErrors:
    """The exceptions of this process's threads, and of its pools' tasks. Making one hooks both for good."""

    def __init__(self) -> None:
        self._of_threads: list[tuple[str, BaseException]] = []
        self._of_tasks: dict[object, BaseException] = {}
        self._asked: WeakSet[object] = WeakSet()
        self._hook_threads()
        self._hook_futures()
        self._hook_pool_results()

    def first(self) -> tuple[str, BaseException] | None:
        """Where an exception was lost, in words, and that exception."""
        if self._of_threads:
            return self._of_threads[0]
        # A step that has looked at one failure knows of them. `map` shows only its first, for one.
        if self._of_tasks and self._asked.isdisjoint(self._of_tasks):
            return "a task whose result was never asked for", next(iter(self._of_tasks.values()))
        return None

    def _hook_threads(self) -> None:
        show, show_unraisable = threading.excepthook, sys.unraisablehook

        def note(args: threading.ExceptHookArgs) -> None:
            error = args.exc_value
            if error is not None and not (isinstance(error, SystemExit) and not error.code):
                self._of_threads.append((f'the thread "{args.thread.name if args.thread else ""}"', error))
            show(args)

        def note_bare(args: "sys.UnraisableHookArgs") -> None:
            """A thread of `_thread` reports here."""
            if args.exc_value is not None and "in thread started by" in (args.err_msg or ""):
                self._of_threads.append(("a thread", args.exc_value))
            show_unraisable(args)

        threading.excepthook, sys.unraisablehook = note, note_bare

    def _hook_futures(self) -> None:
        initialize, exception = Future.__init__, Future.exception

        def note_end(future: Future[Any]) -> None:
            if not future.cancelled() and (error := exception(future)) is not None:
                self._of_tasks[future] = error

        def note_start(future: Future[Any]) -> None:
            initialize(future)
            if _is_submitted_by_user(sys._getframe(1)):
                future.add_done_callback(note_end)

        Future.__init__ = note_start  # type: ignore[method-assign,assignment]
        _before(Future, ("result", "exception"), self._asked.add)

    def _hook_pool_results(self) -> None:
        initialize: Callable[..., None] = ApplyResult.__init__

        def note_start(result: object, pool: object, callback: object, error_callback: object) -> None:
            if error_callback is None and _is_submitted_by_user(sys._getframe(1)):
                error_callback = partial(self._of_tasks.__setitem__, result)
            initialize(result, pool, callback, error_callback)

        ApplyResult.__init__ = note_start  # type: ignore[method-assign,assignment]
        _before(ApplyResult, ("get", "successful"), self._asked.add)


class OwnProcesses:
    """The `multiprocessing` processes that the user's code makes itself. Making one hooks them for good."""

    def __init__(self) -> None:
        self._pid = os.getpid()
        self._made: WeakSet[BaseProcess] = WeakSet()
        self._failed: dict[BaseProcess, tuple[str, int]] = {}
        self._unended: set[BaseProcess] = set()
        self._known: WeakSet[BaseProcess] = WeakSet()
        """Those whose failure the step has seen or caused."""
        initialize = BaseProcess.__init__
        self._status: Callable[[BaseProcess], int | None] = vars(BaseProcess)["exitcode"].fget

        # Not `start`: its frames stay in a forked child, whose reads the tracker would then take for ours.
        def note(process: BaseProcess, *args: Any, **kwargs: Any) -> None:
            initialize(process, *args, **kwargs)
            if is_user_file(sys._getframe(1).f_code.co_filename):
                self._note_ends()
                self._made.add(process)
                self._unended.add(process)

        def status(process: BaseProcess) -> int | None:
            if code := self._status(process):
                self._known.add(process)
            return code

        BaseProcess.__init__ = note  # type: ignore[method-assign,assignment]
        BaseProcess.exitcode = property(status)  # type: ignore[method-assign,assignment]
        _before(BaseProcess, ("kill",), self._known.add)
        _before(BaseProcess, ("close",), lambda _: self._note_ends())

    def __contains__(self, process: BaseProcess) -> bool:
        return process in self._made

    def first_failure(self) -> tuple[str, int] | None:
        """The name and the status of one that failed, unless the step knows of a failure."""
        self._note_ends()
        return next(iter(self._failed.values()), None) if self._known.isdisjoint(self._failed) else None

    def _note_ends(self) -> None:
        """Note which processes have failed, and drop the others that have ended: each holds descriptors."""
        # A forked child has a copy of this object, and must not take its siblings' statuses.
        if os.getpid() != self._pid:
            return
        for process in list(self._unended):
            with suppress(ValueError):  # It was closed without having started.
                if (code := self._status(process)) is None:
                    continue
                if code not in (0, -signal.SIGTERM):
                    self._failed[process] = process.name, code
            self._unended.discard(process)


def _before(kind: type, methods: tuple[str, ...], note: Callable[[Any], object]) -> None:
    """Have each of a class's methods first call `note` with its object."""

    def noting(method: Callable[..., Any]) -> Callable[..., Any]:
        def call(self: object, *args: Any, **kwargs: Any) -> Any:
            note(self)
            return method(self, *args, **kwargs)

        return call

    for name in methods:
        setattr(kind, name, noting(getattr(kind, name)))


def _is_submitted_by_user(frame: FrameType) -> bool:
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(_POOLS):
        frame = frame.f_back
    return is_user_file(frame.f_code.co_filename)
