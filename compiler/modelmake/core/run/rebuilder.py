"""Brings actions up to date: each is looked up, and run only if no record fits."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeVar

from modelmake.core.base.errors import DamageError, ModelmakeError
from modelmake.core.base.frozen import frozen
from modelmake.core.cache.explain import summarize
from modelmake.core.cache.last_results import LastResults
from modelmake.core.cache.lookup import CacheLookup, actions_for
from modelmake.core.graph.action import Action, Output, Pin
from modelmake.core.graph.events import Listener
from modelmake.core.graph.results import ActionResult
from modelmake.core.inputs.keys import InputResolver, InputValues, key_of
from modelmake.core.inputs.resolution import Resolution
from modelmake.core.inputs.snapshot import Snapshot
from modelmake.core.remote.session import RemoteSession
from modelmake.core.settings.context import Context
from modelmake.core.store.blobs import Store
from modelmake.core.store.index import Index
from modelmake.core.store.records import ReadSet, Record, Records, bounded

if TYPE_CHECKING:
    from modelmake.core.run.executor import Executor
    from modelmake.core.worker.pool import Outcome

T = TypeVar("T")

_ATTEMPTS = 4


class ActionError(Exception):
    """An action failed. Nothing is cached for it, and it is not tried again in this build."""

    def __init__(
        self,
        action: Action,
        message: str,
        traceback: str | None = None,
        *,
        logged: bool = False,
        warnings: tuple[str, ...] = (),
    ) -> None:
        super().__init__(message)
        self.action = action
        self.traceback = traceback
        self.logged = logged
        self.warnings = warnings


class _OutdatedError(Exception):
    """The inputs are no longer as the view saw them."""


@frozen
class _Run:
    resolution: Resolution
    self_changed: frozenset[str]


class Rebuilder:
    def __init__(
        self,
        context: Context,
        index: Index,
        store: Store,
        listener: Listener,
        executor: Callable[[], "Executor"],
        session: RemoteSession | None,
        *,
        remember: bool,
    ) -> None:
        self.results: dict[Action, ActionResult] = {}
        """The actions that ran or failed."""
        self.spans: dict[Action, tuple[float, float]] = {}
        """When each was last given to a worker, and when that ended, by the monotonic clock."""
        self.failures: dict[Action, ActionError] = {}
        self.forced: set[Action] = set()
        """Actions to run whatever is cached. Each leaves the set when it has run."""
        self.self_changed: set[str] = set()
        """The reads of what actions went on to write."""
        self._seen_before: ReadSet = {}
        self._context = context
        self._index = index
        self._store = store
        self._listener = listener
        self._executor = executor
        self._session = session
        self._last_results = LastResults(index, remember=remember)
        self._runs: dict[Action, _Run] = {}
        self._setbacks: defaultdict[Action, int] = defaultdict(int)
        self._guard = threading.Lock()
        self._locks: dict[Action, threading.Lock] = {}
        self.lookup = CacheLookup(context, store, index, self._last_results, self.forced, session)

    def consistently(self, work: Callable[[CacheLookup], T]) -> T:
        """Do `work` within one view. If an input changes or a blob is damaged, start over in a new one."""
        damage = 0
        while True:
            lookup = self.lookup
            try:
                return work(lookup)
            except _OutdatedError:
                self._renew(lookup, check_blobs=lookup.check_blobs)
            except DamageError:
                if (damage := damage + 1) == _ATTEMPTS:
                    raise
                self._renew(lookup, check_blobs=True)

    def ensure(self, lookup: CacheLookup, outputs: Sequence[Output]) -> None:
        """Make `outputs` known in `lookup`. Call it under `consistently`."""
        for action in actions_for(outputs, lookup.resolved):
            with self._locks.setdefault(action, threading.Lock()):
                if action in self.failures:
                    raise self.failures[action]
                if action not in lookup.resolved:
                    self._resolve_or_fail(lookup, action)

    def look_again(self) -> None:
        """Start a new view, since something outside the build may have changed its inputs."""
        self._renew(self.lookup, check_blobs=self.lookup.check_blobs)

    def seen(self) -> ReadSet:
        """Every read that was looked at, with the first value that it had."""
        return self.lookup.snapshot.values | self._seen_before

    def _renew(self, old: CacheLookup, *, check_blobs: bool) -> None:
        with self._guard:
            if self.lookup is old or (check_blobs and not self.lookup.check_blobs):
                self._seen_before = self.seen()
                self.lookup = CacheLookup(
                    self._context,
                    self._store,
                    self._index,
                    self._last_results,
                    self.forced,
                    self._session,
                    check_blobs=check_blobs,
                )

    def _resolve_or_fail(self, lookup: CacheLookup, action: Action) -> None:
        try:
            self._resolve(lookup, action)
        except DamageError:
            raise
        except (ActionError, ModelmakeError, OSError) as error:
            from modelmake.core.worker.error_messages import describe

            failure = (
                error
                if isinstance(error, ActionError)
                else ActionError(action, describe(error, self._context.root))
            )
            self.failures[action] = failure
            if action not in self.results or self.results[action].status != "failed":
                self.results[action] = ActionResult(action.kind, "failed")
            raise failure from error

    def _resolve(self, lookup: CacheLookup, action: Action) -> None:
        inputs = lookup.resolver.inputs(action)
        if self._reuse_run(lookup, action, inputs) or lookup.look_up(action, inputs):
            return
        executor = self._executor()
        before = self.results.get(action)
        try:
            with executor.lock(action, key_of(action, inputs)):
                inputs = lookup.resolver.inputs(action)
                if not lookup.look_up(action, inputs):
                    self._run(lookup, action, inputs, executor)
        finally:
            result = self.results.get(action)
            self._listener.ended(action, None if result is before else result)
            self._index.flush()

    def _reuse_run(self, lookup: CacheLookup, action: Action, inputs: InputValues) -> bool:
        """An action that changes what it reads never hits. Even so it runs once a build, not once a view."""
        run = self._runs.get(action)
        if run is None or run.resolution.key != key_of(action, inputs):
            return False
        steady = {
            read: value for read, value in run.resolution.read_set.items() if read not in run.self_changed
        }
        if lookup.resolver.read_set(action, steady) != steady:
            return False
        if lookup.check_blobs and not lookup.is_complete(run.resolution):
            return False
        lookup.accept(action, run.resolution, ran=True)
        return True

    def _run(self, lookup: CacheLookup, action: Action, inputs: InputValues, executor: "Executor") -> None:
        causes = lookup.causes(action, inputs) or ("its stored result is missing or damaged",)
        reason = summarize(causes) or ""
        with executor.turn(action, lookup):
            before = Snapshot(self._context, self._index)
            self._check_unchanged(action, self._changed_inputs(lookup, action, inputs, before))
            installed = before.packages.folders
            self._listener.started(action, reason)
            began = time.monotonic()
            outcome = executor.run(action, lookup)
            self.spans[action] = (began, time.monotonic())
        if outcome.damaged:
            raise DamageError(outcome.error)

        self.self_changed |= outcome.reported.self_changed
        now = Snapshot(self._context, self._index)
        changed = self._changed_inputs(lookup, action, inputs, now)
        changed += [name for name, stamp in before.stamps.items() if now.stamps.get(name) != stamp]
        read_set, moved = outcome.reported.settle(now, lambda read: lookup.resolver.member(action, read))
        if now.packages.folders != installed:
            changed.append("the set of installed packages")
        self._check_unchanged(action, changed + [read.partition(":")[2] for read in moved])

        # The worker saw the files as they are now. If this view saw others, it must not use the result.
        steady = {
            r: v for r, v in now.values.items() if r in read_set and r not in outcome.reported.self_changed
        }
        newer = [read.partition(":")[2] for read in lookup.snapshot.adopt(steady)]
        if outcome.outputs is None:
            self._check_unchanged(action, newer)
            self.results[action] = ActionResult(action.kind, "failed", reason, outcome.seconds)
            warnings = bounded(outcome.warnings)
            raise ActionError(action, outcome.error or "", outcome.traceback, logged=True, warnings=warnings)
        resolution = self._record(lookup, action, inputs, read_set, outcome, causes)
        self.results[action] = ActionResult(action.kind, "ran", reason, outcome.seconds)
        self._check_unchanged(action, newer)
        lookup.accept(action, resolution, ran=True)

    def _record(
        self,
        lookup: CacheLookup,
        action: Action,
        inputs: InputValues,
        read_set: ReadSet,
        outcome: "Outcome",
        causes: tuple[str, ...],
    ) -> Resolution:
        assert outcome.outputs is not None
        for leaf in action.leaves.values():
            if isinstance(leaf, Pin):
                pin = self._store.bundle(outcome.outputs["pin"]).data["pin"]
                if self._context.pins.add(leaf.location, pin) != pin:
                    self._check_unchanged(action, [f"the pin of {leaf.location}"])
                inputs = lookup.resolver.inputs(action)
        notes = dict(sorted(outcome.reported.notes.items()))
        record = Record(outcome.outputs, notes, outcome.lazy, outcome.seconds, bounded(outcome.warnings))
        key = key_of(action, inputs)
        resolution = Resolution(key, inputs, read_set, record, causes, outcome.peak_memory, outcome.fault)
        if outcome.fault:
            self._listener.notice(
                f"{action.target}: the next build will try {action.kind} again, since {outcome.fault}"
            )
        else:
            Records(self._store).put(key, read_set, record)
        self._store.added += sum(self._store.bundle(name).size for name in record.outputs.values())
        self._runs[action] = _Run(resolution, frozenset(outcome.reported.self_changed))
        self.forced.discard(action)
        return resolution

    def _changed_inputs(
        self, lookup: CacheLookup, action: Action, inputs: InputValues, snapshot: Snapshot
    ) -> list[str]:
        """The declared inputs that are not, in `snapshot`, what `inputs` says."""
        current = InputResolver(snapshot, self._store, self._index, lookup.hash_of).inputs(action)
        both = (current | inputs).items()
        return [f.name or w for w, f in both if f.kind != "pin" and current.get(w) != inputs.get(w)]

    def _check_unchanged(self, action: Action, changed: Sequence[str]) -> None:
        if not changed:
            return
        self._setbacks[action] += 1
        if self._setbacks[action] < _ATTEMPTS:
            raise _OutdatedError
        raise ActionError(
            action,
            f"{changed[0]} changed each time that {action.kind} ran, so no result can be trusted.\n"
            "Build again when nothing is writing to it. A stage must not write to its own inputs.",
        )
