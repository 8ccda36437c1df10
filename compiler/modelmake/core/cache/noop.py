"""A summary of each finished target, from which a later build can tell cheaply that it has nothing to do.

A summary never decides that something must run, nor says why. If any part of it fails to hold, the target
goes the usual way, action by action. Its reads are those that the valuer was seen to make for the keys.
"""

from collections.abc import Callable, Container, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

from modelmake.core.base.errors import ModelmakeError
from modelmake.core.base.hashing import hash_bytes, hash_json
from modelmake.core.base.stamps import stamp
from modelmake.core.base.toposort import toposort
from modelmake.core.build.output_folders import OutputFolders, Seal
from modelmake.core.cache.lookup import CacheLookup
from modelmake.core.graph.action import Action
from modelmake.core.graph.results import ActionResult, TargetResult
from modelmake.core.graph.target import TargetNode
from modelmake.core.store.index import Index
from modelmake.core.store.records import ReadSet


class _Summary(NamedTuple):
    declaration: str
    """The hash of all that its rule declared, and of the `state` of each of its sources."""
    state: str
    """The hash of that, of what its actions read, and of what they gave."""
    files: dict[str, tuple[str | None, str]]
    """The files that its actions take or read: a stamp that vouches for each, and its hash."""
    shared: str
    """The hash of all their other reads, of code and packages, which many targets have in common."""
    kinds: list[str]
    verification: dict[str, Any] | None
    seal: Seal | None
    """None if the target was not asked for."""
    warnings: Sequence[str] = ()


class Summaries:
    """`gated` has the goals whose checks this build needs. A summary holds only for the same `audience`:
    the remote that the goal's results have been uploaded to.
    """

    def __init__(
        self,
        index: Index,
        outputs: OutputFolders,
        lookup: CacheLookup,
        gated: Container[TargetNode],
        audience: str,
    ) -> None:
        self._audience = audience
        self.lookup = lookup
        self._index = index
        self._outputs = outputs
        self._gated = gated
        self._prefix = f"{lookup.snapshot.context.root}/"
        self._states: dict[TargetNode, str] = {}
        self._held: dict[str, bool] = {}

    def fresh(
        self,
        goals: Sequence[TargetNode],
        asked: Container[TargetNode],
        passes: Callable[[dict[str, Any]], bool],
    ) -> dict[TargetNode, TargetResult]:
        """The goals whose summaries hold, and that no other goal needs. Each comes after its sources."""
        results = {}
        for goal, document in zip(goals, self._index.summaries([goal.name for goal in goals]), strict=True):
            # The usual way meets the same error, and reports it. A damaged summary is written anew.
            try:
                summary = _Summary(*document)
                if summary.verification and not passes(summary.verification):
                    continue
                if self._holds(goal, summary) and (result := self._result(goal, summary, goal in asked)):
                    results[goal], self._states[goal] = result, summary.state
            except (ModelmakeError, OSError, KeyError, TypeError, ValueError, AttributeError):
                continue
        # The others may need more of their sources than was needed last time.
        for goal in toposort((goal for goal in goals if goal not in results), lambda goal: goal.sources):
            results.pop(goal, None)
            self._states.pop(goal, None)
        return results

    def save(
        self,
        goal: TargetNode,
        used: Sequence[Action],
        verification: dict[str, Any] | None,
        warnings: Sequence[str],
        seal: Seal | None,
    ) -> None:
        """Call it for sources first. `used` are the goal's own actions that any goal of this build needed."""
        resolved = self.lookup.resolved
        if not all(source in self._states for source in goal.sources):
            return
        if not all(action in resolved and action in goal.actions for action in used):
            return
        if any(resolved[action].fault for action in used):
            return
        reads: ReadSet = {}
        if any(self.lookup.resolver.inputs(action, reads) != resolved[action].inputs for action in used):
            return
        for action in used:
            for read, value in resolved[action].read_set.items():
                # A member is part of an upstream output, which the states of the sources stand for.
                if not read.startswith("member:") and reads.setdefault(read, value) != value:
                    return
        declaration = self._declaration(goal)
        outputs = [(action.label, resolved[action].record.outputs) for action in used]
        state = self._states[goal] = hash_json([declaration, reads, outputs, warnings])
        files = {}
        for read in [read for read in reads if read.startswith("file:")]:
            name, value = read.removeprefix("file:"), reads.pop(read)
            taken = self.lookup.snapshot.stamps.get(name, "")
            files[name] = (taken if self._index.memo(read, taken) == value else None, value)
        kinds = [action.kind for action in used]
        summary = _Summary(declaration, state, files, hash_json(reads), kinds, verification, seal, warnings)
        self._index.save_summary(goal.name, summary, summary.shared, reads)

    def _declaration(self, goal: TargetNode) -> str:
        """Raises KeyError if a source has no state."""
        states = [(source.name, self._states[source], source in goal.gates) for source in goal.sources]
        actions = [(a.label, a.kind, a.stage, a.project, a.args, a.depends) for a in goal.actions]
        ends = (
            goal.rule,
            goal.unmet,
            goal.warnings,
            goal.is_model,
            goal.files.action,
            goal.files.name,
            goal in self._gated and goal.checks,
        )
        code = self.lookup.snapshot.value("modelmake:")
        return hash_bytes(repr((code, self._audience, ends, actions, states)).encode(errors="surrogatepass"))

    def _holds(self, goal: TargetNode, summary: _Summary) -> bool:
        return (
            summary.declaration == self._declaration(goal)
            and self._files_hold(summary.files)
            and self._shared_hold(summary.shared)
        )

    def _files_hold(self, files: Mapping[str, tuple[str | None, str]]) -> bool:
        snapshot = self.lookup.snapshot
        for name, (taken, value) in files.items():
            if stamp(name if name.startswith("/") else self._prefix + name) == taken:
                snapshot.values.setdefault(f"file:{name}", value)
            elif snapshot.value(f"file:{name}") != value:
                return False
        return True

    def _shared_hold(self, identity: str) -> bool:
        if identity not in self._held:
            read_set, present = self._index.read_set(identity), self.lookup.snapshot.value
            self._held[identity] = hash_json(read_set) == identity and all(
                present(read) == value for read, value in read_set.items()
            )
        return self._held[identity]

    def _result(self, goal: TargetNode, summary: _Summary, is_asked: bool) -> TargetResult | None:
        path = size = None
        if is_asked:
            if summary.seal is None or not self._outputs.is_sealed(goal.name, seal := Seal(*summary.seal)):
                return None
            path, size = self._outputs.path(goal, seal.first), seal.size
        return TargetResult(
            goal.name,
            "fresh",
            path,
            actions=_cached(*summary.kinds),
            size=size,
            verification=summary.verification,
            warnings=tuple(summary.warnings),
        )


@cache
def _cached(*kinds: str) -> tuple[ActionResult, ...]:
    return tuple(ActionResult(kind, "cached") for kind in kinds)
