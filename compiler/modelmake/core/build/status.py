"""Whether a target is up to date. A build, doit, a dry run, `list` and `load` all ask here."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from modelmake.core.base.errors import DamageError
from modelmake.core.base.stamps import folder_stamps
from modelmake.core.base.toposort import toposort
from modelmake.core.build import gates, manifest
from modelmake.core.build.output_folders import Files, OutputFolders
from modelmake.core.build.warnings import Warnings
from modelmake.core.cache.explain import summarize
from modelmake.core.cache.lookup import CacheLookup
from modelmake.core.cache.noop import NoopCache
from modelmake.core.graph.action import Action, Output
from modelmake.core.graph.gate import Gate, Verdict
from modelmake.core.graph.results import TargetResult
from modelmake.core.graph.target import TargetNode
from modelmake.core.run.rebuilder import Rebuilder
from modelmake.core.settings.options import LEVELS, BuildOptions, Level


class Statuses:
    """The status of each target of one build: what it needs, and whether that is cached and written."""

    def __init__(
        self, asked: Sequence[TargetNode], options: BuildOptions, rebuilder: Rebuilder, outputs: OutputFolders
    ) -> None:
        self.asked = set(asked)
        """The targets that are to be written to the build folder."""
        self.checked = set(toposort(asked, lambda target: target.checked_sources))
        """The targets that must pass their checks."""
        self.skipped: dict[TargetNode, TargetResult] = {}
        """The targets that the no-op path has found up to date."""
        self.used: defaultdict[str, dict[Action, None]] = defaultdict(dict)
        """The actions of each target that the build needs."""
        self._options = options
        self._rebuilder = rebuilder
        self._outputs = outputs
        self._checks: dict[TargetNode, Output | None] = {}
        self._warnings: dict[CacheLookup, Warnings] = {}

    def of(self, target: TargetNode, lookup: CacheLookup, *, after_fault: bool = False) -> TargetResult:
        """The target as "fresh", or as "stale". Its `reason` is None when an action has to run.

        With `after_fault`, accept a folder whose check could not run because of a fault of the machine.
        """
        status = self._of(target, lookup, after_fault)
        if (
            target.gates
            and status.status == "stale"
            and (failed := gates.known_failure(target.gates, lookup))
        ):
            # A weaker level would publish it all the same, so the reason is then left as it is.
            reason = f"it fails a gate: {gates.failure(failed)}" if self._options.verify == "full" else None
            return replace(status, reason=reason or status.reason, gates=failed)
        return status

    def _of(self, target: TargetNode, lookup: CacheLookup, after_fault: bool) -> TargetResult:
        if target in self.skipped:
            return self.skipped[target]
        if not lookup.find(self.needs(target)):
            return TargetResult(target.name, "stale")
        for source in target.checked_sources:
            if not lookup.find(self.judged(source)):
                return TargetResult(target.name, "stale", reason=f"{source.name} has to be checked first")
            if source.gates and gates.failure(self.verdicts(source, lookup)):
                return TargetResult(target.name, "stale", reason=f"{source.name} fails a gate")
        if target.gates and gates.failure(self.verdicts(target, lookup)):
            return TargetResult(target.name, "stale")
        if target not in self.asked:
            return self.fresh(target, lookup, None)
        if (files := self._outputs.files(target.name, lookup.known(target.files))) is None:
            return TargetResult(target.name, "stale", reason=self.why_stale(target, lookup))
        statuses = [self.for_manifest(target, lookup, files)]
        if after_fault:
            statuses += [replace(statuses[0], **claim) for claim in self._left_by_fault(target, lookup)]
        for status in statuses:
            if self._outputs.has_manifest(target.name, manifest.render(target, lookup, files, status)):
                return self._with_gates(status, target, lookup, are_local=True)
        return TargetResult(target.name, "stale", reason=f"its manifest {self._tense} out of date")

    def fresh(self, target: TargetNode, lookup: CacheLookup, files: Files | None) -> TargetResult:
        """The status of a target whose actions are resolved, and whose folder holds `files`."""
        return self._with_gates(self.for_manifest(target, lookup, files), target, lookup, are_local=True)

    def for_manifest(self, target: TargetNode, lookup: CacheLookup, files: Files | None) -> TargetResult:
        """A fresh target's status as its manifest gives it, which is the same on every machine."""
        status = TargetResult(
            target.name,
            "fresh",
            path=None if files is None else self._outputs.path(target, next(iter(files), "")),
            size=None if files is None else sum(file["size"] for file in files.values()),
            verification=self.verification(target, lookup),
            warnings=self.warnings(target, lookup),
        )
        return self._with_gates(status, target, lookup, are_local=False)

    def why_stale(self, target: TargetNode, lookup: CacheLookup) -> str:
        """Why the folder of a target whose actions are resolved has to be written."""
        label, action = self._outputs.label(target.name), target.files.action
        if not self._outputs.folder(target.name).exists():
            return f"{label} {self._tense} missing"
        last = lookup.last_results.last(action)
        is_same = last and last.record.outputs == lookup.resolved[action].record.outputs
        return summarize([] if is_same else lookup.changes_of(action)) or f"{label} {self._tense} out of date"

    def needs(self, target: TargetNode) -> list[Output]:
        """The outputs that a target needs, apart from the checks of its sources."""
        return [target.files, *self.judged(target)] if target in self.asked else self.judged(target)

    def judged(self, target: TargetNode) -> list[Output]:
        """The outputs that decide whether a target passes: its check, and the figures of its gates."""
        if target.gates and target in self.checked and self._options.verify == "full":
            return [*self.check(target), *target.figures]
        return self.check(target)

    def verdicts(self, target: TargetNode, lookup: CacheLookup) -> tuple[Verdict, ...]:
        """The verdict of each of a target's gates, if it has to pass them."""
        if target not in self.checked:
            return ()
        return tuple(self._verdict(gate, lookup) for gate in target.gates)

    def check(self, target: TargetNode) -> list[Output]:
        """The check that a target needs, if any: the one asked for, or a stronger one that is cached."""
        if target not in self.checked:
            return []
        if target not in self._checks:
            level, is_forced = self._options.verify, self._options.force and target in self.asked
            cached = None if is_forced else _strongest(target, self._rebuilder.lookup, above=level)
            self._checks[target] = cached or target.checks.get(level)
        return [check] if (check := self._checks[target]) else []

    def verification(self, target: TargetNode, lookup: CacheLookup) -> dict[str, Any] | None:
        """The report of the target's strongest cached check."""
        if target not in self.checked:
            return None
        if check := _strongest(target, lookup, above="off"):
            return lookup.resolver.data(check)
        reason = "the build was run with --verify off" if target.checks else "its rule has verify=False"
        return {"level": "off", "status": "not checked", "reason": reason} if target.is_model else None

    def warnings(self, target: TargetNode, lookup: CacheLookup) -> tuple[str, ...]:
        """The warnings of a target's files, or else of its actions in use, and of its strongest check."""
        has_files = target in self.asked and target.files.action in lookup.resolved
        actions = [target.files.action] if has_files else list(self.used[target.name])
        if target in self.checked:
            checks = (target.checks[level].action for level in LEVELS if level in target.checks)
            actions += [check for check in checks if check in lookup.resolved][:1]
            for gate in target.gates:
                if not gate.is_local and self._verdict(gate, lookup)["status"] != "skipped":
                    actions += [figure.action for figure in gate.figures.values()]
        return self._warnings.setdefault(lookup, Warnings(lookup.resolved)).of(target, actions)

    def note_used(self, actions: Iterable[Action]) -> None:
        for action in actions:
            self.used[action.target][action] = None

    def save(self, target: TargetNode, noop: NoopCache) -> None:
        """Give a target that is up to date an entry for the no-op path."""
        # After a weaker check, the full look-up must keep looking for a stronger one in the store.
        if target in self.checked and target.checks and self.check(target) != [target.checks.get("full")]:
            return
        if target.gates and self._options.verify != "full":
            return
        with suppress(OSError, DamageError):
            # The stamps are taken first, so that no change can slip in between.
            stamps = folder_stamps(str(self._outputs.folder(target.name))) if target in self.asked else {}
            if (status := self.of(target, noop.lookup)).status == "fresh":
                noop.save(target, list(self.used[target.name]), status, stamps)

    def _verdict(self, gate: Gate, lookup: CacheLookup) -> Verdict:
        return gates.judged(gate, lookup, is_enforced=self._options.verify == "full")

    def _with_gates(
        self, status: TargetResult, target: TargetNode, lookup: CacheLookup, *, are_local: bool
    ) -> TargetResult:
        if not target.gates or target not in self.checked:
            return status
        if are_local and (failure := gates.failure(gates.known_failure(target.gates, lookup))):
            status = replace(status, warnings=(*status.warnings, f"it is known to fail a gate: {failure}"))
        chosen = [gate for gate in target.gates if gate.is_local == are_local]
        return gates.with_verdicts(status, [self._verdict(gate, lookup) for gate in chosen])

    @property
    def _tense(self) -> str:
        """The verb of a reason: a dry run tells how things are, and a build how it found them."""
        return "is" if self._options.dry_run else "was"

    def _left_by_fault(self, target: TargetNode, lookup: CacheLookup) -> list[dict[str, Any]]:
        """The verification and warnings in a folder's manifest, if a fault kept its check uncached."""
        if not any(last and last.fault for last in map(lookup.last_results.last, target.actions)):
            return []
        written = manifest.read_manifest(self._outputs.folder(target.name)) or {}
        report = written.get("verification")
        if not isinstance(report, dict) or report.get("status") == "passed":
            return []
        lists = {name: tuple(written.get(name, ())) for name in ("warnings", "gates")}
        return [{"verification": report, **lists}]


def _strongest(target: TargetNode, lookup: CacheLookup, above: Level) -> Output | None:
    """The strongest check above a level that is cached."""
    checks = (target.checks.get(level) for level in LEVELS[: LEVELS.index(above)])
    return next((check for check in checks if check and lookup.find([check])), None)
