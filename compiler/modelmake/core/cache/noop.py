"""The no-op path: a shortcut that finds a target up to date without looking up its actions one by one.

A build leaves an entry for each target that it found or made up to date. The entry holds if the rules give
the same keys (see `keys.Resolver`), every read has the same value, and the folder has the same stamps. It
never decides that something must run: a target whose entry does not hold gets the full look-up.
"""

import marshal
import os
from collections.abc import Container, Mapping, Sequence
from functools import cache, cached_property
from typing import Any, NamedTuple

from modelmake.core.base.errors import ModelmakeError
from modelmake.core.base.hashing import hash_bytes, hash_json
from modelmake.core.base.stamps import stamp, stamp_of
from modelmake.core.base.toposort import toposort
from modelmake.core.cache.lookup import CacheLookup
from modelmake.core.graph.action import Action
from modelmake.core.graph.gate import Verdict
from modelmake.core.graph.results import ActionResult, TargetResult
from modelmake.core.graph.target import TargetNode
from modelmake.core.inputs.keys import Resolver
from modelmake.core.inputs.reads import parse_read
from modelmake.core.inputs.reads.code import ModelmakeRead
from modelmake.core.inputs.reads.files import FileRead
from modelmake.core.inputs.reads.members import MemberRead
from modelmake.core.inputs.snapshot import Snapshot
from modelmake.core.settings.options import BuildOptions
from modelmake.core.store.records import ReadSet

_UNRESOLVED = Resolver()


class _NoopEntry(NamedTuple):
    declaration: str
    """The hash of its unresolved keys, of the rest that its rule declared, and of its sources' `state`."""
    state: str
    """The hash of `declaration`, of its reads and of its outputs."""
    files: dict[str, tuple[str | None, str]]
    """The stamp and the hash of each file that it read."""
    other_reads: str
    """The hash of the read set of all else, such as code and packages, which many targets share."""
    folder: dict[str, str]
    """The stamps of its folder. There are none if it was only needed by another target."""
    kinds: list[str]
    path: str | None
    size: int | None
    verification: Mapping[str, Any] | None
    warnings: Sequence[str]
    gates: Sequence[Verdict]


class NoopCache:
    """The no-op entries of one build.

    `checked` has the targets whose checks the build needs.
    """

    def __init__(self, lookup: CacheLookup, checked: Container[TargetNode], options: BuildOptions) -> None:
        self.lookup = lookup
        self._snapshot = lookup.snapshot
        self._build_folder = lookup.snapshot.context.build_folder
        self._checked = checked
        self._require_verified = options.require_verified
        remote = lookup.snapshot.context.remote
        # Any change to modelmake invalidates an entry, since it may plan or write a manifest in another way.
        self._release = ModelmakeRead.of().value(lookup.snapshot)
        # An entry must not keep its results from being uploaded to a new remote.
        self._settings = [self._release, remote.destination if remote else ""]
        self._states: dict[TargetNode, str] = {}
        self._unchanged: dict[str, bool] = {}

    def fresh(self, targets: Sequence[TargetNode], asked: set[TargetNode]) -> dict[TargetNode, TargetResult]:
        """The targets whose entries hold, and that no other target needs. Sources come first in `targets`."""
        results = {}
        documents = self._snapshot.index.noop_entries([target.name for target in targets])
        for target, document in zip(targets, documents, strict=True):
            # The full look-up meets the same error, and reports it. A damaged entry is written anew.
            try:
                entry = _NoopEntry(*document)
                if self._require_verified and entry.verification and entry.verification["status"] != "passed":
                    continue
                if self._holds(target, entry) and (target not in asked or self._is_in_place(target, entry)):
                    results[target] = self._result(target, entry, is_asked=target in asked)
                    self._states[target] = entry.state
            except (ModelmakeError, OSError, KeyError, TypeError, ValueError, AttributeError):
                continue
        # A target that gets the full look-up may need more of its sources than it did last time.
        for target in toposort((t for t in targets if t not in results), lambda target: target.sources):
            results.pop(target, None)
            self._states.pop(target, None)
        return results

    def save(
        self, target: TargetNode, used: Sequence[Action], status: TargetResult, folder: dict[str, str]
    ) -> None:
        """Save the entry of a fresh target, after its sources'. `used` are those of its actions in use."""
        if any(source not in self._states for source in target.sources):
            return
        if (reads := self._reads(target, used)) is None or not self._ran_this_release(reads):
            return
        declaration = self._declaration(target)
        outputs = [(action.label, self.lookup.resolved[action].record.outputs) for action in used]
        self._states[target] = hash_json([declaration, reads, outputs, status.warnings])
        files = {}
        for read in list(map(parse_read, reads)):
            if isinstance(read, FileRead):
                taken, value = self._snapshot.stamps.get(read.name, ""), reads.pop(read)
                files[read.name] = (taken if self._snapshot.index.memo(read, taken) == value else None, value)
            elif isinstance(read, ModelmakeRead):
                del reads[read]
        entry = _NoopEntry(
            declaration,
            self._states[target],
            files,
            hash_json(reads),
            folder,
            kinds=[action.kind for action in used],
            path=str(status.path.relative_to(self._build_folder)) if status.path else None,
            size=status.size,
            verification=status.verification,
            warnings=status.warnings,
            gates=status.gates,
        )
        self._snapshot.index.save_noop_entry(target.name, entry, reads)

    def _ran_this_release(self, reads: ReadSet) -> bool:
        """Whether `_release` can stand for the reads of modelmake's files: none changed during the build."""
        own = {read: value for read, value in reads.items() if isinstance(parse_read(read), ModelmakeRead)}
        own[ModelmakeRead.of()] = self._release
        return all(ModelmakeRead(read).value(self._end) == value for read, value in own.items())

    @cached_property
    def _end(self) -> Snapshot:
        """A snapshot of when the build has ended."""
        return self._snapshot.renewed()

    def _reads(self, target: TargetNode, used: Sequence[Action]) -> ReadSet | None:
        """All that the actions read, declared or not. None if their results cannot be relied on together."""
        resolver, reads = self.lookup.resolver, ReadSet()
        for action in used:
            resolution = self.lookup.resolved.get(action)
            if resolution is None or resolution.fault or action not in target.actions:
                return None
            if resolver.inputs(action) != resolution.inputs:
                return None
            for read, value in [*resolver.declared_reads(action).items(), *resolution.read_set.items()]:
                # A member is part of an upstream output, which the states of the sources stand for.
                if not isinstance(parse_read(read), MemberRead) and reads.setdefault(read, value) != value:
                    return None
        return reads

    def _declaration(self, target: TargetNode) -> str:
        """Raises KeyError if a source has no state."""
        keys = [(a.label, a.kind, a.stage, *_UNRESOLVED.rows(a)) for a in target.actions]
        checks = target.checks.values() if target in self._checked else ()
        outputs = [_UNRESOLVED.output(output) for output in (target.files, *checks)]
        for gate in target.gates:
            outputs += [gate.name, gate.limits, *map(_UNRESOLVED.output, gate.figures.values())]
        sources = [(s.name, self._states[s], s in target.checked_sources) for s in target.sources]
        rule = (target.rule, target.unmet, target.warnings, target.is_model, target in self._checked)
        # This is several times as fast as JSON. Its version 2 gives equal values equal bytes.
        return hash_bytes(marshal.dumps([keys, outputs, sources, rule, self._settings], 2))

    def _holds(self, target: TargetNode, entry: _NoopEntry) -> bool:
        if not self._is_unchanged(entry.other_reads) or entry.declaration != self._declaration(target):
            return False
        snapshot = self._snapshot
        for name, (taken, value) in entry.files.items():
            if stamp(name if name.startswith("/") else f"{snapshot.root}/{name}") == taken:
                snapshot.values.setdefault(FileRead.of(name), value)
            elif FileRead.of(name).value(snapshot) != value:
                return False
        return True

    def _is_unchanged(self, identity: str) -> bool:
        if identity not in self._unchanged:
            read_set = self._snapshot.index.read_set(identity)
            self._unchanged[identity] = read_set is not None and all(
                parse_read(read).value(self._snapshot) == value for read, value in read_set.items()
            )
        return self._unchanged[identity]

    def _is_in_place(self, target: TargetNode, entry: _NoopEntry) -> bool:
        folder = f"{self._build_folder}/{target.name}"
        present = {name: stamp_of(os.lstat(folder + name)) for name in entry.folder}
        return bool(present) and present == entry.folder

    def _result(self, target: TargetNode, entry: _NoopEntry, *, is_asked: bool) -> TargetResult:
        return TargetResult(
            target.name,
            "fresh",
            path=self._build_folder / entry.path if is_asked and entry.path else None,
            actions=_cached(*entry.kinds),
            size=entry.size if is_asked else None,
            verification=entry.verification,
            warnings=tuple(entry.warnings),
            gates=tuple(entry.gates),
        )


@cache
def _cached(*kinds: str) -> tuple[ActionResult, ...]:
    return tuple(ActionResult(kind, "cached") for kind in kinds)
