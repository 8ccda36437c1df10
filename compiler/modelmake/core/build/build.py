"""One build: takes targets to verified, published outputs, and reports what happened to each."""

import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from modelmake.core.base.errors import ModelmakeError, StageError, StoppedError
from modelmake.core.base.paths import workspace_path
from modelmake.core.base.toposort import toposort
from modelmake.core.build import gates, manifest
from modelmake.core.build.output_folders import Files, OutputFolders
from modelmake.core.build.status import Statuses
from modelmake.core.cache.gc.usage import using
from modelmake.core.cache.last_results import LastResults
from modelmake.core.cache.lookup import CacheLookup
from modelmake.core.cache.noop import NoopCache
from modelmake.core.graph.action import Action, Output, actions_for
from modelmake.core.graph.events import Listener, Signals
from modelmake.core.graph.gate import Verdict
from modelmake.core.graph.results import ActionResult, BuildResult, TargetResult
from modelmake.core.graph.target import TargetNode
from modelmake.core.inputs.snapshot import Snapshot
from modelmake.core.run.rebuilder import ActionError, Rebuilder
from modelmake.core.settings.context import Context
from modelmake.core.settings.options import BuildOptions
from modelmake.core.store.blobs import Store
from modelmake.core.store.index import Index
from modelmake.core.store.records import bounded

if TYPE_CHECKING:
    from modelmake.core.run.executor import Executor
    from modelmake.core.worker.pool import Pool


class Build:
    """One build's state. A scheduler calls `run_action` and `finish`, which do whatever is still needed."""

    def __init__(
        self,
        context: Context,
        asked: Sequence[TargetNode],
        options: BuildOptions,
        listener: Listener | None = None,
        pool: "Pool | None" = None,
    ) -> None:
        self.began = time.monotonic()
        self.context = context
        self.options = options
        self.targets = self.pending = toposort(asked, lambda target: target.sources)
        """The targets that were asked for and all their sources. `skip_fresh` shortens `pending`."""
        self.signals = Signals()
        self.store = Store(context.store_folder)
        self._listener = listener = listener or Listener()
        self._pool = pool
        self._cleanup = ExitStack()
        if not options.dry_run:
            self._cleanup.enter_context(using(self.store, context.state_folder, self.targets))
            self._cleanup.callback(self._collect_garbage)
        index = self._cleanup.enter_context(closing(Index(context.state_folder, create=not options.dry_run)))
        self.outputs = self._cleanup.enter_context(closing(OutputFolders(context, self.store, index)))
        self._session = None
        if context.remote:
            from modelmake.core.remote.session import RemoteSession

            self._session = RemoteSession(context, options, self.store, index, listener, self.signals)
        last_results = LastResults(index, remember=not options.dry_run)
        lookup = CacheLookup(Snapshot(context, index), self.store, last_results, self._session)
        self.rebuilder = Rebuilder(lookup, listener, self.executor)
        self.statuses = Statuses(asked, options, self.rebuilder, self.outputs)
        self._noop = NoopCache(lookup, self.statuses.checked, options)
        self._guard = threading.Lock()
        self._executor: Executor | None = None
        self._by_name = {target.name: target for target in self.targets}
        self._verified: defaultdict[CacheLookup, set[TargetNode]] = defaultdict(set)
        self._finished: dict[TargetNode, TargetResult] = {}
        self._errors: dict[TargetNode, tuple[str, str | None]] = {}
        self._rejected: dict[TargetNode, tuple[Verdict, ...]] = {}
        if options.force:
            checks = filter(None, (target.checks.get(options.verify) for target in asked))
            figures = [figure for target in asked for figure in target.figures if options.verify == "full"]
            actions = actions_for([*(target.files for target in asked), *checks, *figures])
            lookup.forced.update(a for a in actions if self._by_name[a.target] in self.statuses.asked)
        if not options.dry_run:
            self.outputs.repair()

    @property
    def lookup(self) -> CacheLookup:
        return self.rebuilder.lookup

    @property
    def error(self) -> str | None:
        """The failure of a remote that is required, if it has failed."""
        return self._session.error if self._session else None

    @property
    def imports(self) -> dict[tuple[str, ...], tuple[float, float]]:
        """When each preload that an action had to wait for began and ended."""
        return dict(self._executor.imports) if self._executor else {}

    def executor(self) -> "Executor":
        """The executor, which is made on first use: a build with nothing to run imports none of it."""
        from modelmake.core.run.executor import Executor

        with self._guard:
            parts = (self.store, self._listener, self.signals, self.options, self._pool)
            if self._executor is None and self.options.cluster and self._session:
                from modelmake.core.run.cluster.executor import ClusterExecutor

                self._executor = ClusterExecutor(self._session, *parts)
            self._executor = self._executor or Executor(
                *parts, lambda: dict(self.lookup.snapshot.context.environment)
            )
            self._executor.wait_for_uploads = self.upload
            return self._executor

    def upload(self) -> bool:
        """Wait until the results so far are on the remote. False if they could not be put there."""
        return self._session.finish() if self._session else True

    def close(self) -> None:
        for part in (self._session, self._executor):
            if part:
                part.close()
        self._cleanup.close()

    def needs(self, targets: Sequence[TargetNode]) -> list[Output]:
        return [output for target in targets for output in self.statuses.needs(target)]

    def skip_fresh(self) -> None:
        """Take the targets that the no-op path finds up to date out of `pending`. It only saves time."""
        options, statuses = self.options, self.statuses
        if not (options.force or options.require_remote):
            statuses.skipped = self._noop.fresh(self.targets, statuses.asked)
            self.pending = [target for target in self.targets if target not in statuses.skipped]

    def save_noop_entries(self) -> None:
        """Let the next build skip the targets that this one finished, unless it had to restart."""
        for target in self.pending:
            if target in self._finished and self.lookup is self._noop.lookup:
                self.statuses.save(target, self._noop)

    def run_action(self, action: Action) -> bool:
        """Resolve an action, and tell whether that worked."""
        target = self._by_name[action.target]
        return self._attempt(target, lambda lookup: self.rebuilder.ensure(lookup, [action[""]]))

    def verify(self, target: TargetNode) -> bool:
        """Tell whether a target passes its check and its gates."""
        return self._attempt(target, lambda lookup: self._verify(lookup, target))

    def finish(self, target: TargetNode) -> bool:
        """Verify a target, publish it if it was asked for, and tell whether that worked."""
        work = partial(self._finish, target)
        if target not in self._finished and self._attempt(target, work):
            self._listener.finished(self.target_result(target))
        return target in self._finished

    def result(self, error: str | None = None) -> BuildResult:
        results = {target.name: self.target_result(target) for target in self.targets}
        return BuildResult(results, error or self.error, self.context.root)

    def target_result(self, target: TargetNode, status: TargetResult | None = None) -> TargetResult:
        """What happened to a target. Pass its `status` if `finish` was not called for it."""
        if target in self.statuses.skipped:
            return self.statuses.skipped[target]
        results, lookup = self.rebuilder.results, self.lookup
        used = [a for a in list(self.statuses.used[target.name]) if a in results or a in lookup.resolved]
        warnings, status = self.statuses.warnings(target, lookup), status or self._finished.get(target)
        if target in self._errors:
            for failure in filter(None, map(self.rebuilder.failures.get, used)):
                warnings += bounded(failure.outcome.warnings) if failure.outcome else ()
            error, traceback = self._errors[target]
            verdicts = self._rejected.get(target, ())
            status = TargetResult(target.name, "failed", error=error, traceback=traceback, gates=verdicts)
        elif status:
            warnings += status.warnings
        result = status or TargetResult(target.name, "skipped")
        # An action that unpacks a file can only say that it changed. The next one says how.
        if ran := [action for action in used if action in results]:
            result = replace(result, reason=results[min(ran, key=lambda action: action.inspects)].reason)
        if ran and result.status in ("fresh", "restored"):
            result = replace(result, status="built")
        actions = tuple(results.get(action) or ActionResult(action.kind, "cached") for action in used)
        return replace(result, actions=actions, warnings=tuple(dict.fromkeys(warnings)))

    def _attempt(self, target: TargetNode, work: Callable[[CacheLookup], None]) -> bool:
        try:
            self.rebuilder.consistently(work)
        except StoppedError:
            return False
        except ActionError as error:
            action, text, outcome = error.action, str(error), error.outcome
            if outcome:
                log = self.context.log_folder(action.target) / action.label
                text += f"\nThe log is in {workspace_path(self.context.root, log)}."
            self.statuses.note_used([action])
            self._fail(self._by_name[action.target], text, outcome.traceback if outcome else None)
        except Exception as error:
            from traceback import format_exc

            from modelmake.core.worker.error_messages import describe

            expected = isinstance(error, ModelmakeError | OSError)
            self._fail(target, describe(error, self.context.root) if expected else format_exc(), format_exc())
        else:
            return True
        return False

    def _fail(self, target: TargetNode, message: str, traceback: str | None) -> None:
        if not self.options.keep_going:
            self.signals.stopped.set()
        if target not in self._errors:
            self._errors[target] = (f"{target.title}: {message}", traceback)
            self._listener.finished(self.target_result(target))

    def _finish(self, target: TargetNode, lookup: CacheLookup) -> None:
        # Its sources have passed before, but perhaps before a restart, on inputs that have changed since.
        for source in toposort(target.checked_sources, lambda t: t.checked_sources, self._verified[lookup]):
            self._verify(lookup, source)
        self.rebuilder.ensure(lookup, self.statuses.needs(target))
        self._verify(lookup, target)
        status = self.statuses.of(target, lookup)
        if status.status == "stale":
            with self._beside_actions():
                written = self.statuses.fresh(target, lookup, self._publish(lookup, target))
            status = replace(written, status="restored", reason=status.reason)
        self._finished[target] = status

    def _verify(self, lookup: CacheLookup, target: TargetNode) -> None:
        self.rebuilder.ensure(lookup, self.statuses.judged(target))
        verdicts = self.statuses.verdicts(target, lookup)
        if gates.failure(verdicts):
            self._reject(lookup, target, verdicts)
        if self.options.require_verified:
            report = self.statuses.verification(target, lookup) or {"status": "passed"}
            outcomes = [("its verification", report["status"], report.get("reason"))]
            outcomes += [(f"its {v['name']} gate", v["status"], v["summary"]) for v in verdicts]
            for what, status, reason in outcomes:
                if status != "passed":
                    remedy = "\nTo measure it again, give --force." if "latency gate" in what else ""
                    raise StageError(
                        f'--require-verified was given, but {what} is "{status}": {str(reason).rstrip(".")}.'
                        + remedy
                    )
        self._verified[lookup].add(target)

    def _reject(self, lookup: CacheLookup, target: TargetNode, verdicts: Sequence[Verdict]) -> None:
        failed = [gate for gate, v in zip(target.gates, verdicts, strict=True) if v["status"] == "failed"]
        try:
            gates.reject(target, failed, self.rebuilder, lookup)
        finally:
            self.statuses.note_used(action for action in target.actions if action in self.rebuilder.results)
            self._rejected[target] = self.statuses.verdicts(target, lookup)

    def _beside_actions(self) -> AbstractContextManager[None]:
        return self._executor.limits.beside() if self._executor else nullcontext()

    def _publish(self, lookup: CacheLookup, target: TargetNode) -> Files:
        """Write a target's folder, or only its manifest if the other files are right."""

        def render(files: Files) -> bytes:
            return manifest.render(target, lookup, files, self.statuses.for_manifest(target, lookup, files))

        bundle = lookup.known(target.files)
        files = self.outputs.files(target.name, bundle)
        if files is not None and self.outputs.write_manifest(target.name, bundle, render(files)):
            return files
        lookup.fetch(target.files)
        return self.outputs.write(target.name, bundle, render)

    def _collect_garbage(self) -> None:
        if self.store.added and self.context.store_bound and sys.exception() is None:
            from modelmake.core.cache.gc.local_store import enforce_bound

            enforce_bound(self.store, self.context.store_bound)
