"""Runs one action in a worker, when its lock and its turn have come."""

import os
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from filelock import FileLock, Timeout

from modelmake.core.base.errors import StageError
from modelmake.core.base.scratch import Scratch, remove
from modelmake.core.cache.lookup import CacheLookup
from modelmake.core.graph.action import (
    Action,
    Code,
    Config,
    Consulted,
    Extracted,
    File,
    Glob,
    Label,
    Machine,
    Output,
    Pin,
    Program,
    output_of,
)
from modelmake.core.graph.events import Listener, Signals
from modelmake.core.inputs.config.load import load_config
from modelmake.core.inputs.snapshot import Snapshot
from modelmake.core.run.limits import JobLimits, StoppedError, available_memory, processors
from modelmake.core.run.priorities import Priorities
from modelmake.core.store.blobs import Store
from modelmake.core.worker.pool import Outcome, Pool
from modelmake.core.worker.protocol import StoredInput, WorkRequest

_BYTES_A_THREAD = 16 << 20


class Executor:
    """Made on first need, so that a build with nothing to do imports and starts none of this."""

    def __init__(
        self,
        store: Store,
        listener: Listener,
        signals: Signals,
        jobs: int | None,
        memory: int | None,
        pool: Pool | None,
    ) -> None:
        self._listener = listener
        self._signals = signals
        self.jobs = jobs or processors()
        self.pool = pool or Pool()
        memory = memory or available_memory()
        self._limits = JobLimits(self.jobs, memory, signals.stopped, self.pool.is_importing)
        self._cleanup = ExitStack()
        self._guard = threading.Lock()
        self._scratch: Scratch | None = None
        self.priorities = Priorities(self._limits, self.pool)
        self.store = store
        if pool is None:
            self._cleanup.callback(self.pool.close)

    def close(self) -> None:
        self._cleanup.close()
        if self._scratch:
            self._scratch.close()
            self.store.temporary = self._scratch.path.parent

    @contextmanager
    def lock(self, action: Action, key: str) -> Iterator[None]:
        """Keep other builds on this store, and other threads, from doing the same work."""
        path = self.store.path("locks", key)
        lock = FileLock(path)
        try:
            self._open_scratch()
            path.parent.mkdir(parents=True, exist_ok=True)
            while not lock.is_locked:
                with suppress(Timeout):
                    lock.acquire(timeout=0.1, poll_interval=0.01)
                if not lock.is_locked and self._signals.stopped.is_set():
                    raise StoppedError
                if not lock.is_locked:
                    self._listener.waiting(action)
        except OSError as error:
            raise StageError(
                f"cannot write to the store at {self.store.folder}: {error.strerror}.\n"
                "Make it writable and free some space there, or point MODELMAKE_CACHE_DIR elsewhere."
            ) from error
        try:
            yield
        finally:
            lock.release()

    @contextmanager
    def turn(self, action: Action, lookup: CacheLookup) -> Iterator[None]:
        # While its server is importing, an action leaves its place to those that can use it.
        if not self.pool.is_warm(self.priorities.preload(action), 0):
            self._limits.forget(action)
            self._listener.loading(action)
            while not (
                self._signals.stopped.is_set() or self.pool.is_warm(self.priorities.preload(action), 0.1)
            ):
                pass
        last, memory = lookup.last_results.last(action), action.memory
        guess = memory.base + int(
            memory.per_input_byte * self._input_size(action, lookup.snapshot, lookup.known)
        )
        priority = self.priorities.priority(action)
        with self._limits.turn(action, priority, max(guess, last.peak_memory if last else 0)):
            yield

    def run(self, action: Action, lookup: CacheLookup) -> Outcome:
        taken = [(output, leaf) for leaf in action.leaves.values() if (output := output_of(leaf))]
        for output, leaf in taken:
            lookup.fetch(output, leaf.member if isinstance(leaf, Extracted) else "")
        outcome = self.run_here(action, lookup.snapshot, lookup.known)
        if outcome.damaged and lookup.snapshot.context.remote:
            # Given one file of an output, a stage may turn out to need the files beside it.
            for output, _ in taken:
                lookup.fetch(output)
            outcome = self.run_here(action, lookup.snapshot, lookup.known)
        self.priorities.ran(action, lookup, failed=outcome.outputs is None)
        return outcome

    def run_here(self, action: Action, snapshot: Snapshot, known: Callable[[Output], str]) -> Outcome:
        """`known` gives the hash of each output that the action takes."""
        context = snapshot.context
        folder = self._open_scratch().new()
        log_folder = context.log_folder(action.target) / action.label
        remove(log_folder)
        request = WorkRequest(
            action.stage,
            action.args,
            dict(_values(action, snapshot, known)),
            context.root,
            action.project,
            context.environment,
            self.store.folder,
            folder / "scratch",
            log_folder,
            context.build_folder,
            _threads(self._input_size(action, snapshot, known)) if action.memory.per_input_byte else None,
            gives_way=bool(action.memory.per_input_byte) and self.pool.is_importing(),
        )

        def tell(kind: str, text: str) -> None:
            if kind == "progress":
                self._listener.progress(action, text)
            else:
                self._listener.notice(f"{action.target}: {text}")

        try:
            outcome = self.pool.run(
                request, self.priorities.preload(action), action.timeout, tell, self._signals.cancelled
            )
        finally:
            remove(folder)
        if outcome.outputs is None and self._signals.cancelled.is_set():
            raise StoppedError
        return outcome

    def _open_scratch(self) -> Scratch:
        with self._guard:
            if self._scratch is None:
                self._scratch = Scratch(self.store.root / "tmp")
                self.store.temporary = self._scratch.path
            return self._scratch

    def _input_size(self, action: Action, snapshot: Snapshot, known: Callable[[Output], str]) -> int:
        """It is worked out only for an action whose needs grow with it."""
        size = 0
        for _, value in _values(action, snapshot, known) if action.memory.per_input_byte else ():
            if isinstance(value, StoredInput):
                size += self.store.bundle(value.bundle).size
            elif isinstance(value, os.PathLike) and os.path.isfile(value):
                size += os.path.getsize(value)
        return size


def _threads(input_size: int) -> int:
    """A large model gets every processor, and a small one leaves most of them to the jobs beside it.

    Sums depend on the number of threads, so that must depend on neither -j nor what else is running.
    """
    return min(max(input_size // _BYTES_A_THREAD, processors() // 4, 1), processors())


def _values(action: Action, snapshot: Snapshot, known: Callable[[Output], str]) -> Iterator[tuple[str, Any]]:
    """What the worker needs to stand in for each input."""
    context = snapshot.context
    leaves: Mapping[str, Any] = action.leaves
    for where, leaf in leaves.items():
        match leaf:
            case (Output() as output) | Consulted(output):
                yield where, StoredInput(known(output))
            case Extracted(output, member):
                yield where, StoredInput(known(output), member)
            case File(path) | Program(path):
                yield where, context.root / path
            case Glob(pattern):
                yield where, [context.root / path for path in snapshot.files(pattern)]
            case Config(path):
                yield where, load_config(context.root / path, path)
            case Code(text) | Label(text):
                yield where, text
            case Machine(fact):
                yield where, snapshot.value(f"machine:{fact}")
            case Pin(location):
                yield where, context.pins.get(location)
