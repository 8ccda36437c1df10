"""Brings actions up to date: each is looked up, and run only if no record fits."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeVar

from modelmake.core.action import Action, Output, Pin
from modelmake.core.causes import summarize
from modelmake.core.context import Context
from modelmake.core.errors import DamageError, ModelmakeError
from modelmake.core.events import Listener
from modelmake.core.frozen import frozen
from modelmake.core.history import History, Resolution
from modelmake.core.index import Index
from modelmake.core.keys import Facts, Valuer, key_of
from modelmake.core.reads import Readings
from modelmake.core.records import Record, Records, bounded
from modelmake.core.remote.sharing import Sharing
from modelmake.core.result import ActionResult
from modelmake.core.snapshot import Snapshot
from modelmake.core.store import Store
from modelmake.core.view import View, actions_for

if TYPE_CHECKING:
    from modelmake.core.executor import Executor
    from modelmake.core.pool import Outcome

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
        sharing: Sharing | None,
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
        self._seen_before: Readings = {}
        self._context = context
        self._index = index
        self._store = store
        self._listener = listener
        self._executor = executor
        self._sharing = sharing
        self._history = History(index, remember=remember)
        self._runs: dict[Action, _Run] = {}
        self._setbacks: defaultdict[Action, int] = defaultdict(int)
        self._guard = threading.Lock()
        self._locks: dict[Action, threading.Lock] = {}
        self.view = View(context, store, index, self._history, self.forced, sharing)

    def consistently(self, work: Callable[[View], T]) -> T:
        """Do `work` within one view. If an input changes or a blob is damaged, start over in a new one."""
        damage = 0
        while True:
            view = self.view
            try:
                return work(view)
            except _OutdatedError:
                self._renew(view, wary=view.wary)
            except DamageError:
                if (damage := damage + 1) == _ATTEMPTS:
                    raise
                self._renew(view, wary=True)

    def ensure(self, view: View, outputs: Sequence[Output]) -> None:
        """Make `outputs` known in `view`. Call it under `consistently`."""
        for action in actions_for(outputs, view.resolved):
            with self._locks.setdefault(action, threading.Lock()):
                if action in self.failures:
                    raise self.failures[action]
                if action not in view.resolved:
                    self._resolve_or_fail(view, action)

    def look_again(self) -> None:
        """Start a new view, since something outside the build may have changed its inputs."""
        self._renew(self.view, wary=self.view.wary)

    def seen(self) -> Readings:
        """Every read that was looked at, with the first value that it had."""
        return self.view.snapshot.values | self._seen_before

    def _renew(self, old: View, *, wary: bool) -> None:
        with self._guard:
            if self.view is old or (wary and not self.view.wary):
                self._seen_before = self.seen()
                self.view = View(
                    self._context,
                    self._store,
                    self._index,
                    self._history,
                    self.forced,
                    self._sharing,
                    wary=wary,
                )

    def _resolve_or_fail(self, view: View, action: Action) -> None:
        try:
            self._resolve(view, action)
        except DamageError:
            raise
        except (ActionError, ModelmakeError, OSError) as error:
            from modelmake.core.failures import describe

            failure = (
                error
                if isinstance(error, ActionError)
                else ActionError(action, describe(error, self._context.root))
            )
            self.failures[action] = failure
            if action not in self.results or self.results[action].status != "failed":
                self.results[action] = ActionResult(action.kind, "failed")
            raise failure from error

    def _resolve(self, view: View, action: Action) -> None:
        facts = view.valuer.facts(action)
        if self._reuse_run(view, action, facts) or view.look_up(action, facts):
            return
        executor = self._executor()
        before = self.results.get(action)
        try:
            with executor.lock(action, key_of(action, facts)):
                facts = view.valuer.facts(action)
                if not view.look_up(action, facts):
                    self._run(view, action, facts, executor)
        finally:
            result = self.results.get(action)
            self._listener.ended(action, None if result is before else result)
            self._index.flush()

    def _reuse_run(self, view: View, action: Action, facts: Facts) -> bool:
        """An action that changes what it reads never hits. Even so it runs once a build, not once a view."""
        run = self._runs.get(action)
        if run is None or run.resolution.key != key_of(action, facts):
            return False
        steady = {
            read: value for read, value in run.resolution.readings.items() if read not in run.self_changed
        }
        if view.valuer.readings(action, steady) != steady:
            return False
        if view.wary and not view.is_complete(run.resolution):
            return False
        view.accept(action, run.resolution, ran=True)
        return True

    def _run(self, view: View, action: Action, facts: Facts, executor: "Executor") -> None:
        causes = view.causes(action, facts) or ("its stored result is missing or damaged",)
        reason = summarize(causes) or ""
        with executor.turn(action, view):
            before = Snapshot(self._context, self._index)
            self._check_unchanged(action, self._changed_inputs(view, action, facts, before))
            installed = before.packages.folders
            self._listener.started(action, reason)
            began = time.monotonic()
            outcome = executor.run(action, view)
            self.spans[action] = (began, time.monotonic())
        if outcome.damaged:
            raise DamageError(outcome.error)

        self.self_changed |= outcome.journal.self_changed
        now = Snapshot(self._context, self._index)
        changed = self._changed_inputs(view, action, facts, now)
        changed += [name for name, stamp in before.stamps.items() if now.stamps.get(name) != stamp]
        readings, moved = outcome.journal.settle(now, lambda read: view.valuer.member(action, read))
        if now.packages.folders != installed:
            changed.append("the set of installed packages")
        self._check_unchanged(action, changed + [read.partition(":")[2] for read in moved])

        # The worker saw the files as they are now. If this view saw others, it must not use the result.
        steady = {
            r: v for r, v in now.values.items() if r in readings and r not in outcome.journal.self_changed
        }
        newer = [read.partition(":")[2] for read in view.snapshot.adopt(steady)]
        if outcome.outputs is None:
            self._check_unchanged(action, newer)
            self.results[action] = ActionResult(action.kind, "failed", reason, outcome.seconds)
            warnings = bounded(outcome.warnings)
            raise ActionError(action, outcome.error or "", outcome.traceback, logged=True, warnings=warnings)
        resolution = self._record(view, action, facts, readings, outcome, causes)
        self.results[action] = ActionResult(action.kind, "ran", reason, outcome.seconds)
        self._check_unchanged(action, newer)
        view.accept(action, resolution, ran=True)

    def _record(
        self,
        view: View,
        action: Action,
        facts: Facts,
        readings: Readings,
        outcome: "Outcome",
        causes: tuple[str, ...],
    ) -> Resolution:
        assert outcome.outputs is not None
        for leaf in action.leaves.values():
            if isinstance(leaf, Pin):
                pin = self._store.bundle(outcome.outputs["pin"]).data["pin"]
                if self._context.pins.add(leaf.location, pin) != pin:
                    self._check_unchanged(action, [f"the pin of {leaf.location}"])
                facts = view.valuer.facts(action)
        notes = dict(sorted(outcome.journal.notes.items()))
        record = Record(outcome.outputs, notes, outcome.lazy, outcome.seconds, bounded(outcome.warnings))
        key = key_of(action, facts)
        resolution = Resolution(key, facts, readings, record, causes, outcome.peak_memory, outcome.fault)
        if outcome.fault:
            self._listener.notice(
                f"{action.target}: the next build will try {action.kind} again, since {outcome.fault}"
            )
        else:
            Records(self._store).put(key, readings, record)
        self._store.added += sum(self._store.bundle(name).size for name in record.outputs.values())
        self._runs[action] = _Run(resolution, frozenset(outcome.journal.self_changed))
        self.forced.discard(action)
        return resolution

    def _changed_inputs(self, view: View, action: Action, facts: Facts, snapshot: Snapshot) -> list[str]:
        """The declared inputs that are not, in `snapshot`, what `facts` says."""
        current = Valuer(snapshot, self._store, self._index, view.hash_of).facts(action)
        both = (current | facts).items()
        return [f.name or w for w, f in both if f.kind != "pin" and current.get(w) != facts.get(w)]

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
