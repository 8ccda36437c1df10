"""The rebuilder: brings actions up to date, by looking each up and running it on a miss."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from modelmake.core.base.errors import DamageError, ModelmakeError
from modelmake.core.cache.explain import summarize
from modelmake.core.cache.lookup import CacheLookup
from modelmake.core.graph.action import Action, Output, Pin, actions_for
from modelmake.core.graph.events import Listener
from modelmake.core.graph.results import ActionResult
from modelmake.core.inputs.keys import InputValues, key_of
from modelmake.core.inputs.reads import parse_read
from modelmake.core.inputs.resolution import Resolution
from modelmake.core.store.records import ReadSet, Record, Records, bounded

if TYPE_CHECKING:
    from modelmake.core.run.executor import Executor
    from modelmake.core.worker.monitor import Outcome

_ATTEMPTS = 4


class ActionError(Exception):
    """An action failed. Nothing is cached for it, and it is not tried again in this build."""

    def __init__(self, action: Action, message: str, outcome: "Outcome | None" = None) -> None:
        super().__init__(message)
        self.action = action
        self.outcome = outcome
        """What its worker reported, if it came as far as that."""


class _OutdatedError(Exception):
    """The inputs are no longer as the snapshot has them."""


class Rebuilder:
    """Looks up each action, and runs it on a miss. `executor` is called only when one has to run."""

    def __init__(self, lookup: CacheLookup, listener: Listener, executor: Callable[[], "Executor"]) -> None:
        self.lookup = lookup
        """The current look-up. It is replaced when the build restarts."""
        self.results: dict[Action, ActionResult] = {}
        """The actions that ran or failed."""
        self.spans: dict[Action, tuple[float, float]] = {}
        """When each was last given to a worker, and when that ended, by the monotonic clock."""
        self.failures: dict[Action, ActionError] = {}
        self.self_changed: set[str] = set()
        """The reads of paths that actions went on to write."""
        self._seen_before: ReadSet = {}
        self._context = lookup.snapshot.context
        self._store = lookup.store
        self._listener = listener
        self._executor = executor
        self._runs: dict[Action, tuple[Resolution, set[str]]] = {}
        """This build's own results, each with the reads of what its action wrote."""
        self._restarts: Counter[Action] = Counter()
        self._guard = threading.Lock()
        self._locks: dict[Action, threading.Lock] = {}

    def consistently(self, work: Callable[[CacheLookup], None]) -> None:
        """Do `work` on one snapshot. If an input changes or a blob is damaged, restart it on a new one."""
        damage = 0
        while True:
            lookup = self.lookup
            try:
                return work(lookup)
            except _OutdatedError:
                self.restart(lookup)
            except DamageError:
                if (damage := damage + 1) == _ATTEMPTS:
                    raise
                self.restart(lookup, check_blobs=True)

    def ensure(self, lookup: CacheLookup, outputs: Sequence[Output]) -> None:
        """Resolve `outputs` in `lookup`, running what has to run. Call it under `consistently`."""
        for action in actions_for(outputs, lookup.resolved):
            with self._locks.setdefault(action, threading.Lock()):
                if action in self.failures:
                    raise self.failures[action]
                if action not in lookup.resolved:
                    self._resolve_or_fail(lookup, action)

    def restart(self, old: CacheLookup, *, check_blobs: bool = False) -> None:
        """Replace the look-up `old` by one with a new snapshot, unless another thread has done so."""
        with self._guard:
            if self.lookup is old or (check_blobs and not self.lookup.check_blobs):
                self._seen_before = self.seen()
                self.lookup = old.renewed(check_blobs=check_blobs or old.check_blobs)

    def seen(self) -> ReadSet:
        """Every read that was observed, with the first value that it had."""
        return self.lookup.snapshot.values | self._seen_before

    def _resolve_or_fail(self, lookup: CacheLookup, action: Action) -> None:
        try:
            self._resolve(lookup, action)
        except DamageError:
            raise
        except ActionError as error:
            self.failures[action] = error
        except (ModelmakeError, OSError) as error:
            from modelmake.core.worker.error_messages import describe

            self.failures[action] = ActionError(action, describe(error, self._context.root))
        if failure := self.failures.get(action):
            if failure.outcome is None:
                self.results[action] = ActionResult(action.kind, "failed")
            raise failure

    def _resolve(self, lookup: CacheLookup, action: Action) -> None:
        inputs = lookup.resolver.inputs(action)
        if self._reuse_run(lookup, action, inputs) or lookup.look_up(action, inputs):
            return
        executor, before = self._executor(), self.results.get(action)
        try:
            with executor.lock(action, key_of(action, inputs)):
                # Another build may have done the work, and pinned a download, while this one waited.
                inputs = lookup.resolver.inputs(action)
                if not lookup.look_up(action, inputs):
                    self._run(lookup, action, inputs, executor)
        finally:
            result = self.results.get(action)
            self._listener.ended(action, None if result is before else result)
            lookup.snapshot.index.flush()

    def _reuse_run(self, lookup: CacheLookup, action: Action, inputs: InputValues) -> bool:
        """Reuse this build's own run of an action.

        One that rewrites what it reads has no cache hit, and would otherwise run again after each restart.
        """
        if action not in self._runs:
            return False
        resolution, self_changed = self._runs[action]
        steady = {read: value for read, value in resolution.read_set.items() if read not in self_changed}
        if resolution.key != key_of(action, inputs) or lookup.resolver.read_set(action, steady) != steady:
            return False
        if not lookup.is_usable(resolution):
            return False
        lookup.accept(action, resolution, ran=True)
        return True

    def _run(self, lookup: CacheLookup, action: Action, inputs: InputValues, executor: "Executor") -> None:
        from modelmake.core.run.input_changes import after_run, changed_inputs

        causes = lookup.causes(action, inputs) or ("its stored result is missing or damaged",)
        reason = summarize(causes) or ""
        with executor.turn(action, lookup):
            before = lookup.resolver.renewed()
            self._restart_if(action, changed_inputs(action, inputs, before))
            self._listener.started(action, reason)
            began = time.monotonic()
            outcome = executor.run(action, lookup)
            self.spans[action] = (began, time.monotonic())
        if outcome.damaged:
            raise DamageError(outcome.error)
        self.self_changed |= outcome.reported.self_changed
        changed, read_set, observed = after_run(action, inputs, before, outcome.reported)
        self._restart_if(action, changed)

        # The result is right for the files as they are now, and worth storing. But the snapshot may be older.
        newer = [parse_read(read).name for read in lookup.snapshot.adopt(observed)]
        if outcome.outputs is None:
            self._restart_if(action, newer)
            self.results[action] = ActionResult(action.kind, "failed", reason, outcome.seconds)
            raise ActionError(action, outcome.error or "", outcome)
        if self._add_pins(action, outcome.outputs):
            inputs = lookup.resolver.inputs(action)
        notes = dict(sorted(outcome.reported.notes.items()))
        record = Record(
            outcome.outputs,
            notes,
            lazy=outcome.lazy,
            seconds=outcome.seconds,
            warnings=bounded(outcome.warnings),
        )
        key = key_of(action, inputs)
        resolution = Resolution(
            key, inputs, read_set, record, causes, peak_memory=outcome.peak_memory, fault=outcome.fault
        )
        self._store_result(action, resolution)
        self._runs[action] = (resolution, outcome.reported.self_changed)
        lookup.forced.discard(action)
        self.results[action] = ActionResult(action.kind, "ran", reason, outcome.seconds)
        self._restart_if(action, newer)
        lookup.accept(action, resolution, ran=True)

    def _add_pins(self, action: Action, outputs: dict[str, str]) -> bool:
        """Put a download's pin into the lock file, and tell whether the action is one."""
        locations = [leaf.location for leaf in action.leaves.values() if isinstance(leaf, Pin)]
        for location in locations:
            pin = self._store.bundle(outputs["pin"]).data["pin"]
            if self._context.pins.add(location, pin) != pin:
                self._restart_if(action, [f"the pin of {location}"])
        return bool(locations)

    def _store_result(self, action: Action, resolution: Resolution) -> None:
        if fault := resolution.fault:
            text = f"the next build will try {action.kind} again, since {fault}"
            self._listener.notice(f"{action.target}: {text}")
        else:
            Records(self._store).put(resolution.key, resolution.read_set, resolution.record)
        self._store.count_as_added(resolution.record.outputs.values())

    def _restart_if(self, action: Action, changed: Sequence[str]) -> None:
        """Restart the build if anything has `changed`. An action that keeps causing that fails."""
        if not changed:
            return
        self._restarts[action] += 1
        if self._restarts[action] < _ATTEMPTS:
            raise _OutdatedError
        raise ActionError(
            action,
            f"{changed[0]} changed each time that {action.kind} ran, so no result can be trusted.\n"
            "Build again when nothing is writing to it. A stage must not write to its own inputs.",
        )
