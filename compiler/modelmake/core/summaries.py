"""A summary of each finished target, from which a later build can tell cheaply that it has nothing to do.

A summary never decides that something must run, nor says why. If any part of it fails to hold, the target
goes the usual way, action by action. Its reads are those that the valuer was seen to make for the keys.
"""

from collections.abc import Callable, Container, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from modelmake.core.action import Action
from modelmake.core.errors import ModelmakeError
from modelmake.core.goal import Goal
from modelmake.core.hashing import hash_bytes, hash_json
from modelmake.core.index import Index
from modelmake.core.order import in_order
from modelmake.core.outputs import OutputFolders, Seal
from modelmake.core.reads import Readings
from modelmake.core.result import ActionResult, TargetResult
from modelmake.core.view import View


class _Summary(NamedTuple):
    declaration: str
    """The hash of all that its rule declared, and of the `state` of each of its sources."""
    state: str
    """The hash of that, of what its actions read, and of what they gave."""
    files: Readings
    """The files that its actions take or read."""
    shared: str
    """The hash of all their other reads, of code and packages, which many targets have in common."""
    kinds: list[str]
    verification: dict[str, Any] | None
    seal: Seal | None
    """None if the target was not asked for."""


class Summaries:
    """`gated` has the goals whose checks this build needs."""

    def __init__(self, index: Index, outputs: OutputFolders, view: View, gated: Container[Goal]) -> None:
        self.view = view
        self._index = index
        self._outputs = outputs
        self._gated = gated
        self._states: dict[Goal, str] = {}
        self._held: dict[str, bool] = {}

    def fresh(
        self, goals: Sequence[Goal], asked: Container[Goal], passes: Callable[[dict[str, Any]], bool]
    ) -> dict[Goal, TargetResult]:
        """The goals whose summaries hold, and that no other goal needs. Each comes after its sources."""
        summaries = {}
        for name, document in self._index.summaries([goal.name for goal in goals]).items():
            with suppress(TypeError):
                summaries[name] = _Summary(*document)
        with suppress(TypeError):
            self._index.load_memos({read for summary in summaries.values() for read in summary.files})
        results = {}
        for goal in goals:
            # The usual way meets the same error, and reports it. A damaged summary is written anew.
            try:
                summary = summaries[goal.name]
                if summary.verification and not passes(summary.verification):
                    continue
                if self._holds(goal, summary) and (result := self._result(goal, summary, goal in asked)):
                    results[goal], self._states[goal] = result, summary.state
            except (ModelmakeError, OSError, KeyError, TypeError, ValueError, AttributeError):
                continue
        # The others may need more of their sources than was needed last time.
        for goal in in_order((goal for goal in goals if goal not in results), lambda goal: goal.sources):
            results.pop(goal, None)
            self._states.pop(goal, None)
        return results

    def save(
        self, goal: Goal, used: Sequence[Action], verification: dict[str, Any] | None, seal: Seal | None
    ) -> None:
        """Call it for sources first. `used` are the goal's own actions that any goal of this build needed."""
        resolved = self.view.resolved
        declaration = self._declaration(goal)
        if declaration is None or not all(action in resolved and action in goal.actions for action in used):
            return
        reads: Readings = {}
        if any(self.view.valuer.facts(action, reads) != resolved[action].facts for action in used):
            return
        for action in used:
            for read, value in resolved[action].readings.items():
                # A member is part of an upstream output, which the states of the sources stand for.
                if not read.startswith("member:") and reads.setdefault(read, value) != value:
                    return
        outputs = [(action.label, resolved[action].record.outputs) for action in used]
        state = self._states[goal] = hash_json([declaration, reads, outputs])
        files = {read: reads.pop(read) for read in list(reads) if read.startswith("file:")}
        kinds = [action.kind for action in used]
        summary = _Summary(declaration, state, files, hash_json(reads), kinds, verification, seal)
        self._index.save_summary(goal.name, summary, summary.shared, reads)

    def _declaration(self, goal: Goal) -> str | None:
        states = [(source.name, self._states.get(source), source in goal.gates) for source in goal.sources]
        if goal.unmet or not all(state for _, state, _ in states):
            return None
        actions = [(a.label, a.kind, a.stage, a.project, a.args, a.depends) for a in goal.actions]
        ends = (goal.rule, goal.is_model, goal.files, goal in self._gated and goal.checks)
        code = self.view.snapshot.value("modelmake:")
        return hash_bytes(repr((code, ends, actions, states)).encode(errors="surrogatepass"))

    def _holds(self, goal: Goal, summary: _Summary) -> bool:
        return (
            summary.declaration == self._declaration(goal)
            and self._unchanged(summary.files)
            and self._shared_hold(summary.shared)
        )

    def _shared_hold(self, identity: str) -> bool:
        if identity not in self._held:
            readings = self._index.readings(identity)
            self._held[identity] = hash_json(readings) == identity and self._unchanged(readings)
        return self._held[identity]

    def _unchanged(self, readings: Mapping[str, str]) -> bool:
        return list(map(self.view.snapshot.value, readings)) == list(readings.values())

    def _result(self, goal: Goal, summary: _Summary, is_asked: bool) -> TargetResult | None:
        actions = tuple([ActionResult(kind, "cached") for kind in summary.kinds])
        if not is_asked:
            return TargetResult(goal.name, "fresh", actions=actions, verification=summary.verification)
        if summary.seal is None or not self._outputs.is_sealed(goal.name, seal := Seal(*summary.seal)):
            return None
        path = self._outputs.path(goal, seal.first)
        return TargetResult(goal.name, "fresh", path, None, actions, None, seal.size, summary.verification)
