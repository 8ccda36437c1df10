"""One build: takes goals to verified, published outputs, and accounts for what happened to each."""

import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from modelmake.core.base.errors import ModelmakeError, StageError
from modelmake.core.base.frozen import frozen
from modelmake.core.base.paths import workspace_path
from modelmake.core.base.toposort import toposort
from modelmake.core.build import manifest, preflight
from modelmake.core.build.output_folders import Files, OutputFolders
from modelmake.core.cache.explain import summarize
from modelmake.core.cache.gc.usage import Usage
from modelmake.core.cache.lookup import FIRST_BUILD, CacheLookup, actions_for
from modelmake.core.cache.noop import Summaries
from modelmake.core.graph.action import Action, Output
from modelmake.core.graph.events import Listener, Signals
from modelmake.core.graph.results import ActionResult, BuildResult, TargetResult
from modelmake.core.graph.target import TargetNode
from modelmake.core.remote.session import RemoteSession
from modelmake.core.run.limits import StoppedError
from modelmake.core.run.rebuilder import ActionError, Rebuilder
from modelmake.core.settings.context import Context
from modelmake.core.settings.options import LEVELS, BuildOptions, Level
from modelmake.core.store.blobs import Store
from modelmake.core.store.index import Index

if TYPE_CHECKING:
    from modelmake.core.run.executor import Executor
    from modelmake.core.worker.pool import Pool


@frozen
class Finish:
    """How a goal ended. `files` is None for one that was needed, but not asked for."""

    verification: dict[str, Any] | None
    files: Files | None = None
    manifest: bytes = b""
    written_because: str | None = None


class Build:
    """Its steps, `run_action` and `finish`, are tasks for a scheduler. Each does whatever it still needs."""

    def __init__(
        self,
        context: Context,
        asked: Sequence[TargetNode],
        options: BuildOptions,
        listener: Listener | None = None,
        pool: "Pool | None" = None,
    ) -> None:
        preflight.check_remote(context, options.require_remote, options.cluster)
        self.began = time.monotonic()
        self.context = context
        self.options = options
        self.asked = set(asked)
        self.goals = toposort(asked, lambda goal: goal.sources)
        self.open = self.goals
        """The goals that `skip_fresh` has left."""
        self._gated = set(toposort(asked, lambda goal: goal.gates))
        self.signals = Signals()
        self.store = Store(context.store_folder)
        self._listener = listener or Listener()
        self._pool = pool
        self._index = Index(context.state_folder, create=not options.dry_run)
        self.outputs = OutputFolders(context, self.store, self._index)
        self._usage = None if options.dry_run else Usage(self.store, context.state_folder, self.goals)
        self._session = session = self._open_session()
        self.rebuilder = Rebuilder(
            context,
            self._index,
            self.store,
            self._listener,
            self.executor,
            session,
            remember=not options.dry_run,
        )
        audience = session.audience if session else ""
        self._summaries = Summaries(self._index, self.outputs, self.rebuilder.lookup, self._gated, audience)
        self._fresh: dict[TargetNode, TargetResult] = {}
        self._guard = threading.Lock()
        self._executor: Executor | None = None
        self._by_name = {goal.name: goal for goal in self.goals}
        self._checks: dict[TargetNode, Output | None] = {}
        self._used: defaultdict[str, dict[Action, None]] = defaultdict(dict)
        self._passed: defaultdict[CacheLookup, set[TargetNode]] = defaultdict(set)
        self._finishes: dict[TargetNode, Finish] = {}
        self._errors: dict[TargetNode, tuple[str, str | None]] = {}
        if options.force:
            names = {goal.name for goal in asked}
            needed = [goal.files for goal in asked] + [
                c for g in asked if (c := g.checks.get(options.verify))
            ]
            self.rebuilder.forced.update(action for action in actions_for(needed) if action.target in names)
        if not options.dry_run:
            self.outputs.repair()

    def executor(self) -> "Executor":
        from modelmake.core.run.executor import Executor

        with self._guard:
            options = self.options
            parts = (self.store, self._listener, self.signals, options.jobs, options.memory, self._pool)
            if self._executor is None and options.cluster and self._session:
                from modelmake.core.run.cluster.executor import ClusterExecutor

                self._executor = ClusterExecutor(options.cluster, self._session, options.jobs, *parts)
            self._executor = self._executor or Executor(*parts)
            return self._executor

    def _open_session(self) -> RemoteSession | None:
        if (remote := self.context.remote) is None:
            return None
        parts = (self.context.root, self.store, self._index, self._listener, self.signals)
        return RemoteSession(
            remote, *parts, required=self.options.require_remote, upload=not self.options.dry_run
        )

    def share(self) -> bool:
        """Wait until the results so far are on the remote. False if they could not be put there."""
        return self._session.finish() if self._session else True

    def close(self) -> None:
        if self._session:
            self._session.close()
        if self._executor:
            self._executor.close()
        self.outputs.close()
        self._index.close()
        if self._usage:
            if self.store.added and self.context.store_bound and sys.exception() is None:
                from modelmake.core.cache.gc.local_store import enforce_bound

                enforce_bound(self.store, self.context.store_bound)
            self._usage.close()

    def needs(self, goal: TargetNode) -> list[Output]:
        """The outputs that finishing `goal` takes, apart from the checks of its sources."""
        check = self._check(goal)
        return [*([goal.files] if goal in self.asked else []), *([check] if check else [])]

    def skip_fresh(self) -> None:
        """Set aside the goals that are as an earlier build left them. It only saves time."""
        if not (self.options.force or self.options.require_remote):
            self._fresh = self._summaries.fresh(self.goals, self.asked, self._may_publish)
            self.open = [goal for goal in self.goals if goal not in self._fresh]

    def summarize(self) -> None:
        """Leave summaries for `skip_fresh`, after `preflight` and the build itself."""
        lookup = self.rebuilder.lookup
        for goal in self.open if lookup is self._summaries.lookup else ():
            finish = self._finishes.get(goal)
            # After a weaker check, the usual way keeps looking for a stronger one in the store.
            if finish and (goal not in self._gated or self._check(goal) is goal.checks.get("full")):
                seal = None
                if finish.files is not None:
                    seal = self.outputs.seal(goal.name, lookup.known(goal.files), finish.manifest)
                used = list(self._used[goal.name])
                self._summaries.save(goal, used, finish.verification, self._warnings(lookup, goal), seal)

    def preflight(self) -> None:
        """Raise UsageError if a target that this build needs is declared wrongly."""
        actions = actions_for(output for goal in self.open for output in self.needs(goal))
        self.note_used(actions)
        for goal in self.open:
            preflight.check(goal, self._used[goal.name], self.rebuilder.lookup.snapshot)

    def note_used(self, actions: Collection[Action]) -> None:
        for action in actions:
            self._used[action.target][action] = None

    def run_action(self, action: Action) -> bool:
        return self._attempt(
            self._by_name[action.target], lambda lookup: self.rebuilder.ensure(lookup, [action[""]])
        )

    def finish(self, goal: TargetNode) -> bool:
        if goal not in self._finishes and self._attempt(goal, lambda lookup: self._finish(lookup, goal)):
            self._listener.finished(self.target_result(goal))
        return goal in self._finishes

    def is_known(self, goal: TargetNode) -> bool:
        """Whether every action that `goal` needs has a result already."""
        return self.rebuilder.lookup.find(self.needs(goal))

    def current(self, goal: TargetNode, *, after_fault: bool = False) -> Finish | None:
        """How a goal whose actions are all known stands, if its folder needs no writing.

        With `after_fault`, a folder also counts whose check a fault kept from running, and so from the store.
        """
        lookup = self.rebuilder.lookup
        verification = self._verification(lookup, goal)
        if goal not in self.asked:
            return Finish(verification)
        files = self.outputs.files(goal.name, lookup.known(goal.files))
        if files is None:
            return None
        if self.outputs.has_manifest(goal.name, self._manifest(lookup, goal, files)):
            return Finish(verification, files)
        return self._left_by_fault(lookup, goal, files) if after_fault else None

    def _left_by_fault(self, lookup: CacheLookup, goal: TargetNode, files: Files) -> Finish | None:
        if not any(last and last.fault for last in map(lookup.last_results.last, goal.actions)):
            return None
        written = manifest.read_manifest(self.outputs.folder(goal.name)) or {}
        report = written.get("verification")
        if not isinstance(report, dict) or report.get("status") == "passed":
            return None
        text = self._render(lookup, goal, files, report, written.get("warnings", ()))
        return Finish(report, files) if self.outputs.has_manifest(goal.name, text) else None

    def why_written(self, lookup: CacheLookup, goal: TargetNode) -> str:
        last = lookup.last_results.last(goal.files.action)
        resolution = lookup.resolved[goal.files.action]
        if not self.outputs.folder(goal.name).exists():
            return f"{self.outputs.label(goal.name)} was missing"
        changed = last is None or last.record.outputs != resolution.record.outputs
        causes = [cause for cause in resolution.causes if changed and cause != FIRST_BUILD]
        return summarize(causes) or f"{self.outputs.label(goal.name)} was out of date"

    @property
    def error(self) -> str | None:
        return self._session.error if self._session else None

    def result(self, error: str | None = None) -> BuildResult:
        return BuildResult(
            {goal.name: self.target_result(goal) for goal in self.goals},
            error or self.error,
            self.context.root,
        )

    def target_result(self, goal: TargetNode, finish: Finish | None = None) -> TargetResult:
        if goal in self._fresh:
            return self._fresh[goal]
        results, resolved = self.rebuilder.results, self.rebuilder.lookup.resolved
        used = [action for action in list(self._used[goal.name]) if action in results or action in resolved]
        actions = tuple(results.get(action) or ActionResult(action.kind, "cached") for action in used)
        # Reading a file apart says that it changed. The action after that says how.
        ran = sorted((action for action in used if action in results), key=lambda action: action.inspects)
        result = TargetResult(
            goal.name,
            "skipped",
            actions=actions,
            reason=results[ran[0]].reason if ran else None,
            warnings=self._warnings(self.rebuilder.lookup, goal),
        )
        if goal in self._errors:
            error, traceback = self._errors[goal]
            failures = filter(None, map(self.rebuilder.failures.get, used))
            warnings = dict.fromkeys([*result.warnings, *(text for f in failures for text in f.warnings)])
            return replace(result, status="failed", error=error, traceback=traceback, warnings=(*warnings,))
        if (finish := finish or self._finishes.get(goal)) is None:
            return result
        result = replace(result, status="built" if ran else "fresh", verification=finish.verification)
        if finish.written_because and not ran:
            result = replace(result, status="restored", reason=finish.written_because)
        if finish.files is None:
            return result
        path = self.outputs.path(goal, next(iter(finish.files), ""))
        return replace(result, path=path, size=sum(file["size"] for file in finish.files.values()))

    def _attempt(self, goal: TargetNode, work: Callable[[CacheLookup], None]) -> bool:
        try:
            self.rebuilder.consistently(work)
        except StoppedError:
            return False
        except ActionError as error:
            action, text = error.action, str(error)
            if error.logged:
                log = self.context.log_folder(action.target) / action.label
                text += f"\nThe log is in {workspace_path(self.context.root, log)}."
            self.note_used([action])
            self.fail(self._by_name[action.target], text, error.traceback)
        except Exception as error:
            from traceback import format_exc

            from modelmake.core.worker.error_messages import describe

            expected = isinstance(error, ModelmakeError | OSError)
            self.fail(goal, describe(error, self.context.root) if expected else format_exc(), format_exc())
        else:
            return True
        return False

    def fail(self, goal: TargetNode, message: str, traceback: str | None = None) -> None:
        if not self.options.keep_going:
            self.signals.stopped.set()
        if goal not in self._errors:
            self._errors[goal] = (f"{goal.title}: {message}", traceback)
            self._listener.finished(self.target_result(goal))

    def _finish(self, lookup: CacheLookup, goal: TargetNode) -> None:
        # The sources have passed before, but perhaps in an earlier view, on inputs that have changed since.
        for source in toposort(goal.gates, lambda source: source.gates, self._passed[lookup]):
            self._pass(lookup, source)
        self.rebuilder.ensure(lookup, self.needs(goal))
        verification = self._pass(lookup, goal)
        self._finishes[goal] = self._publish(lookup, goal) if goal in self.asked else Finish(verification)

    def _pass(self, lookup: CacheLookup, goal: TargetNode) -> dict[str, Any] | None:
        check = self._check(goal)
        self.rebuilder.ensure(lookup, [check] if check else [])
        verification = self._verification(lookup, goal)
        if verification and not self._may_publish(verification):
            raise StageError(
                f'--require-verified was given, but its verification is "{verification["status"]}": '
                f"{str(verification.get('reason')).rstrip('.')}."
            )
        self._passed[lookup].add(goal)
        return verification

    def _may_publish(self, verification: dict[str, Any]) -> bool:
        return verification["status"] == "passed" or not self.options.require_verified

    def _publish(self, lookup: CacheLookup, goal: TargetNode) -> Finish:
        bundle, verification = lookup.known(goal.files), self._verification(lookup, goal)
        if (files := self.outputs.files(goal.name, bundle)) is not None:
            text = self._manifest(lookup, goal, files)
            if self.outputs.has_manifest(goal.name, text):
                return Finish(verification, files, text)
            if self.outputs.write_manifest(goal.name, bundle, text):
                return Finish(verification, files, text, "its manifest was out of date")
        reason = self.why_written(lookup, goal)
        lookup.fetch(goal.files)
        files = self.outputs.write(goal.name, bundle, lambda files: self._manifest(lookup, goal, files))
        return Finish(verification, files, self._manifest(lookup, goal, files), reason)

    def _manifest(self, lookup: CacheLookup, goal: TargetNode, files: Files) -> bytes:
        return self._render(
            lookup, goal, files, self._verification(lookup, goal), self._warnings(lookup, goal)
        )

    def _render(
        self,
        lookup: CacheLookup,
        goal: TargetNode,
        files: Files,
        report: dict[str, Any] | None,
        warnings: Sequence[str],
    ) -> bytes:
        own = toposort(
            [goal.files.action], lambda action: (a for a in action.upstream if a.target == goal.name)
        )
        made_by = [lookup.resolved[action] for action in own]
        return manifest.render(goal, lookup.resolver.data(goal.files), files, made_by, report, warnings)

    def _warnings(self, lookup: CacheLookup, goal: TargetNode) -> tuple[str, ...]:
        """Those of its files and of the check in its manifest. With no files, those of what was used."""
        if goal in self.asked and goal.files.action in lookup.resolved:
            actions = [goal.files.action]
        else:
            actions = list(self._used[goal.name])
        if goal in self._gated:
            checks = (goal.checks[level].action for level in LEVELS if level in goal.checks)
            actions += [check for check in checks if check in lookup.resolved][:1]
        return lookup.warnings.of(goal, actions)

    def _check(self, goal: TargetNode) -> Output | None:
        """The check to make: a stronger one than was asked for if that is cached, since it costs nothing."""
        if goal not in self._gated:
            return None
        if goal not in self._checks:
            forced = self.options.force and goal in self.asked
            cached = (
                None if forced else self._strongest(self.rebuilder.lookup, goal, above=self.options.verify)
            )
            self._checks[goal] = cached or goal.checks.get(self.options.verify)
        return self._checks[goal]

    def _strongest(self, lookup: CacheLookup, goal: TargetNode, above: Level) -> Output | None:
        checks = (goal.checks.get(level) for level in LEVELS[: LEVELS.index(above)])
        return next((check for check in checks if check and lookup.find([check])), None)

    def _verification(self, lookup: CacheLookup, goal: TargetNode) -> dict[str, Any] | None:
        if goal not in self._gated:
            return None
        if check := self._strongest(lookup, goal, above="off"):
            return lookup.resolver.data(check)
        reason = "the build was run with --verify off" if goal.checks else "its rule has verify=False"
        return {"level": "off", "status": "not checked", "reason": reason} if goal.is_model else None
