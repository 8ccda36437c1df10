"""Runs one action in a worker, when its lock and its turn have come."""

import math
import os
import threading
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from filelock import FileLock, Timeout

from modelmake.core.action import (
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
from modelmake.core.admission import Admission, StoppedError, available_memory, processors
from modelmake.core.config import load_config
from modelmake.core.errors import StageError
from modelmake.core.events import Listener, Signals
from modelmake.core.pool import Outcome, Pool
from modelmake.core.priorities import Priorities
from modelmake.core.scratch import Scratch, remove
from modelmake.core.snapshot import Snapshot
from modelmake.core.store import Store
from modelmake.core.view import View
from modelmake.core.worker.protocol import Delivery, Order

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
        self._admission = Admission(self.jobs, memory, signals.stopped, self.pool.is_importing)
        self._cleanup = ExitStack()
        self._guard = threading.Lock()
        self._scratch: Scratch | None = None
        self._priorities = Priorities()
        self._borrowed: dict[Action, tuple[str, ...]] = {}
        self.store = store
        if pool is None:
            self._cleanup.callback(self.pool.close)

    def close(self) -> None:
        self._cleanup.close()
        if self._scratch:
            self._scratch.close()
            self.store.temporary = self._scratch.path.parent

    def plan(self, actions: Sequence[Action], checks: Container[Action], view: View) -> list[Action]:
        """Get ready for `actions`, which have no result yet, and return them with the most urgent first."""
        priorities = self._priorities
        priorities.add(actions, view.history)
        by_urgency = sorted(actions, key=priorities.of, reverse=True)
        ready = [
            action for action in by_urgency if all(source in view.resolved for source in action.upstream)
        ]
        for action in ready[: self.jobs]:
            self._admission.expect(action, priorities.of(action))
        # Imports take seconds, so they start now for the actions that are sure, or all but sure, to run.
        likely = [action for action in by_urgency if action in checks or not view.history.last(action)]
        self.warm([*ready, *likely], checks)
        return by_urgency

    def warm(self, actions: Sequence[Action], checks: Container[Action]) -> None:
        """A check may use a server that has imported more than it needs, as no manifest lists its reads."""
        preloads = dict.fromkeys([*self.pool.preloads, *(action.preload for action in actions)])
        for action in actions:
            if action in checks:
                self._borrowed[action] = next(_wider(action.preload, preloads), action.preload)
        for preload in dict.fromkeys(map(self._preload, actions)):
            self.pool.warm(preload)

    def passed(self, action: Action, view: View) -> None:
        """`action` has been dealt with, whether or not it ran."""
        if action in view.resolved:
            self._expect_consumers(action, view)
        self._admission.forget(action)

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
    def turn(self, action: Action, view: View) -> Iterator[None]:
        # While its server is importing, an action leaves its place to those that can use it.
        if not self.pool.is_warm(self._preload(action), 0):
            self._admission.forget(action)
            self._listener.loading(action)
            while not (self._signals.stopped.is_set() or self.pool.is_warm(self._preload(action), 0.1)):
                pass
        last, memory = view.history.last(action), action.memory
        guess = memory.base + int(memory.per_input_byte * self._input_size(action, view.snapshot, view.known))
        priority = self._priorities.of(action)
        with self._admission.turn(action, priority, max(guess, last.peak_memory if last else 0)):
            yield

    def run(self, action: Action, view: View) -> Outcome:
        taken = [(output, leaf) for leaf in action.leaves.values() if (output := output_of(leaf))]
        for output, leaf in taken:
            view.fetch(output, leaf.member if isinstance(leaf, Extracted) else "")
        outcome = self.run_here(action, view.snapshot, view.known)
        if outcome.damaged and view.snapshot.context.remote:
            # Given one file of an output, a stage may turn out to need the files beside it.
            for output, _ in taken:
                view.fetch(output)
            outcome = self.run_here(action, view.snapshot, view.known)
        if outcome.outputs is None:
            # Nothing starts in its place until the build has decided whether to go on.
            self._admission.expect(action, math.inf)
        else:
            self._expect_consumers(action, view)
        return outcome

    def run_here(self, action: Action, snapshot: Snapshot, known: Callable[[Output], str]) -> Outcome:
        """`known` gives the hash of each output that the action takes."""
        context = snapshot.context
        folder = self._open_scratch().new()
        log_folder = context.log_folder(action.target) / action.label
        remove(log_folder)
        order = Order(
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
        )

        def tell(kind: str, text: str) -> None:
            (self._listener.progress if kind == "progress" else self._listener.warning)(action, text)

        try:
            outcome = self.pool.run(
                order, self._preload(action), action.timeout, tell, self._signals.cancelled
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

    def _expect_consumers(self, action: Action, view: View) -> None:
        for consumer in self._priorities.consumers[action]:
            if all(a is action or a in view.resolved for a in consumer.upstream):
                self._admission.expect(consumer, self._priorities.of(consumer))

    def _preload(self, action: Action) -> tuple[str, ...]:
        return self._borrowed.get(action, action.preload)

    def _input_size(self, action: Action, snapshot: Snapshot, known: Callable[[Output], str]) -> int:
        """It is worked out only for an action whose needs grow with it."""
        size = 0
        for _, value in _values(action, snapshot, known) if action.memory.per_input_byte else ():
            if isinstance(value, Delivery):
                size += self.store.bundle(value.bundle).size
            elif isinstance(value, os.PathLike) and os.path.isfile(value):
                size += os.path.getsize(value)
        return size


def _threads(input_size: int) -> int:
    """A large model gets every processor, and a small one leaves most of them to the jobs beside it.

    Sums depend on the number of threads, so that must depend on neither -j nor what else is running.
    """
    return min(max(input_size // _BYTES_A_THREAD, processors() // 4, 1), processors())


def _wider(preload: tuple[str, ...], others: Iterable[tuple[str, ...]]) -> Iterator[tuple[str, ...]]:
    """Those that import more on their way to the same module, and so would import that a second time."""
    return (other for other in others if other[-1:] == preload[-1:] and set(other) > set(preload))


def _values(action: Action, snapshot: Snapshot, known: Callable[[Output], str]) -> Iterator[tuple[str, Any]]:
    """What the worker needs to stand in for each input."""
    context = snapshot.context
    leaves: Mapping[str, Any] = action.leaves
    for where, leaf in leaves.items():
        match leaf:
            case (Output() as output) | Consulted(output):
                yield where, Delivery(known(output))
            case Extracted(output, member):
                yield where, Delivery(known(output), member)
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
