"""The local executor: runs an action in a worker on this machine, once it has its lock and its turn."""

import os
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from modelmake.core.base.errors import StageError, StoppedError
from modelmake.core.base.locks import locked
from modelmake.core.base.scratch import Scratch, remove
from modelmake.core.cache.lookup import CacheLookup
from modelmake.core.graph import action as declared
from modelmake.core.graph.action import Action, Extracted, output_of
from modelmake.core.graph.events import Listener, Signals
from modelmake.core.inputs.config.load import load_config
from modelmake.core.inputs.reads.environment import MachineRead
from modelmake.core.inputs.resolver import InputResolver
from modelmake.core.run.limits import JobLimits
from modelmake.core.run.priorities import Priorities
from modelmake.core.run.resources import available_memory, processors
from modelmake.core.settings.context import worker_environment
from modelmake.core.settings.options import BuildOptions
from modelmake.core.store.blobs import Store
from modelmake.core.worker.monitor import Outcome
from modelmake.core.worker.pool import Pool
from modelmake.core.worker.protocol import StoredInput, WorkRequest

_BYTES_A_THREAD = 16 << 20
_LARGE_INPUT = 512 << 20
_POLL_SECONDS = 0.05


class Executor:
    """Runs the actions of one build. Without a `pool` to borrow, it has one of its own.

    That pool's servers import their libraries under `environment`.
    """

    def __init__(
        self,
        store: Store,
        listener: Listener,
        signals: Signals,
        options: BuildOptions,
        pool: Pool | None,
        environment: Callable[[], dict[str, str]] = worker_environment,
    ) -> None:
        self.store = store
        self.options = options
        self.jobs = options.jobs or processors()
        self.pool = pool or Pool(environment)
        memory = options.memory or available_memory()
        self.limits = JobLimits(self.jobs, memory, signals.stopped, self.pool.is_importing)
        self.priorities = Priorities(self.limits, self.pool, owns_pool=pool is None)
        self.imports: dict[tuple[str, ...], tuple[float, float]] = {}
        """When each preload that an action had to wait for began and ended, by the monotonic clock."""
        self.wait_for_uploads: Callable[[], object] = lambda: None
        self._listener = listener
        self._signals = signals
        self._own_locks: dict[str, threading.Lock] = {}
        self._used: defaultdict[Action, list[Path]] = defaultdict(list)
        """The scratch folders of an action's runs. A thread removes them after its turn, or `close` does."""
        self._cleanup = ExitStack()
        self._cleanup.callback(setattr, store, "temporary", store.temporary)
        self._scratch = self._cleanup.enter_context(closing(Scratch(store.root / "tmp")))
        self._cleanup.callback(self.pool.end_idle_workers if pool else self.pool.close)

    def close(self) -> None:
        self._cleanup.close()

    @contextmanager
    def lock(self, action: Action, key: str) -> Iterator[None]:
        """Keep other builds on this store, and other threads, from doing the same work."""
        with ExitStack() as stack:
            # Two targets can have the same action. Waiting for this build's own is nothing to report.
            own = self._own_locks.setdefault(key, threading.Lock())
            if own.locked():
                # Its reservation would keep the slot from the very action that it waits for.
                self.limits.forget(action)
            while not own.acquire(timeout=_POLL_SECONDS):
                if self._signals.stopped.is_set():
                    raise StoppedError
            stack.callback(own.release)
            while True:
                try:
                    self.store.temporary = self._scratch.open()
                    stack.enter_context(locked(self.store.path("locks", key), wait=False))
                    break
                except BlockingIOError:
                    if self._signals.stopped.wait(_POLL_SECONDS):
                        raise StoppedError from None
                    self._listener.waiting(action)
                except OSError as error:
                    raise StageError(
                        f"cannot write to the store at {self.store.folder}: {error.strerror}.\n"
                        "Make it writable and free some space there, or point MODELMAKE_CACHE_DIR elsewhere."
                    ) from error
            yield

    @contextmanager
    def turn(self, action: Action, lookup: CacheLookup) -> Iterator[None]:
        """Wait until the action may start, and count it as running meanwhile."""
        self.priorities.ready(action, lookup)
        # While its fork server is importing, an action leaves its place to those that can start.
        with self.limits.beside():
            preload = self.priorities.preload(action, lookup.snapshot.context.root)
            if not self.pool.is_warm(preload, 0):
                self.limits.forget(action)
                self._listener.loading(action)
                while not (self._signals.stopped.is_set() or self.pool.is_warm(preload, 0.1)):
                    pass
                self.imports.setdefault(preload, (self.pool.started[preload], time.monotonic()))
        last, memory = lookup.last_results.last(action), action.memory
        size, priority = self._input_size(action, lookup.resolver), self.priorities.priority(action)
        needed = max(memory.base + int(memory.per_input_byte * size), last.peak_memory if last else 0)
        try:
            with self.limits.turn(
                action, priority, needed, alone=action.is_timed, is_large=size >= _LARGE_INPUT
            ):
                if action.is_timed:
                    self.wait_for_uploads()
                yield
        finally:
            if folders := self._used.pop(action, None):
                threading.Thread(target=self._remove, args=(folders,), daemon=True).start()

    def run(self, action: Action, lookup: CacheLookup) -> Outcome:
        """Download what the action takes from the remote, if need be, and run it."""
        taken = [(output, leaf) for leaf in action.leaves.values() if (output := output_of(leaf))]
        for output, leaf in taken:
            lookup.fetch(output, leaf.member if isinstance(leaf, Extracted) else "")
        outcome = self.run_here(action, lookup.resolver, is_forced=action in lookup.forced)
        if outcome.damaged and lookup.snapshot.context.remote:
            # Given one file of an output, a stage may turn out to need the files beside it.
            for output, _ in taken:
                lookup.fetch(output)
            outcome = self.run_here(action, lookup.resolver, is_forced=action in lookup.forced)
        if outcome.outputs is None and not outcome.damaged and self.priorities.drop_later_imports(action):
            outcome = self.run_here(action, lookup.resolver, is_forced=action in lookup.forced)
        self.priorities.ran(action, lookup, failed=outcome.outputs is None)
        return outcome

    def run_here(self, action: Action, resolver: InputResolver, *, is_forced: bool = False) -> Outcome:
        """Run an action whose inputs are all in the store."""
        context, folder = resolver.snapshot.context, self._scratch.new()
        remove(log_folder := context.log_folder(action.target) / action.label)
        size = self._input_size(action, resolver)
        request = WorkRequest(
            action.stage,
            action.args,
            values=dict(_values(action, resolver)),
            root=context.root,
            project=action.project,
            environment=context.environment,
            store_folder=self.store.folder,
            scratch=folder / "scratch",
            log_folder=log_folder,
            build_folder=context.build_folder,
            threads=_threads(size) if action.memory.per_input_byte else None,
            low_priority=bool(action.memory.per_input_byte) and self.pool.is_importing(),
            contract=action.args.contract,
            is_forced=is_forced,
            shares_worker=action.args.reads_only_the_store and size < _LARGE_INPUT,
        )
        if size >= _LARGE_INPUT:
            self.pool.end_idle_workers()

        def tell(kind: str, text: str) -> None:
            if kind == "progress":
                self._listener.progress(action, text)
            else:
                self._listener.notice(f"{action.target}: {text}")

        self._used[action].append(folder)
        preload = self.priorities.preload(action, context.root)
        outcome = self.pool.run(request, preload, action.timeout, tell, self._signals.cancelled)
        if outcome.outputs is None and self._signals.cancelled.is_set():
            raise StoppedError
        if self.priorities.preload(action, context.root) != preload:
            # The user's code was edited meanwhile, and may no longer begin with those imports.
            return self.run_here(action, resolver, is_forced=is_forced)
        return outcome

    def _remove(self, folders: list[Path]) -> None:
        with self.limits.beside():
            for folder in folders:
                remove(folder)

    def _input_size(self, action: Action, resolver: InputResolver) -> int:
        """The bytes that an action takes, or 0 if its needs do not grow with them."""
        if not action.memory.per_input_byte:
            return 0
        size = 0
        for _, value in _values(action, resolver):
            if isinstance(value, StoredInput):
                size += self.store.bundle(value.bundle).size
            elif isinstance(value, os.PathLike) and os.path.isfile(value):
                size += os.path.getsize(value)
        return size


def _threads(input_size: int) -> int:
    """An action's threads: all the processors for a large model, and a quarter of them for a small one.

    Floating-point results depend on the thread count, so it depends on neither -j nor what else is running.
    """
    return min(max(input_size // _BYTES_A_THREAD, processors() // 4, 1), processors())


def _values(action: Action, resolver: InputResolver) -> Iterator[tuple[str, Any]]:
    """The value that the worker is sent for each input."""
    context = resolver.snapshot.context
    for where, leaf in action.leaves.items():
        match leaf:
            case _ if (output := output_of(leaf)) and (bundle := resolver.hash_of(output)):
                yield where, StoredInput(bundle, leaf.member if isinstance(leaf, Extracted) else None)
            case declared.File(path) | declared.Program(path):
                yield where, context.root / path
            case declared.Glob(pattern):
                yield where, [context.root / path for path in resolver.snapshot.files(pattern)]
            case declared.Config(path):
                yield where, load_config(context.root / path, path)
            case declared.Code(text) | declared.Label(text):
                yield where, text
            case declared.Machine(feature):
                yield where, resolver.read(MachineRead, feature)
            case declared.Pin(location):
                yield where, context.pins.get(location)
