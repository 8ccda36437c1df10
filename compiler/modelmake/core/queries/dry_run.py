"""What a build would do and why, told without doing it."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from modelmake.core.base.errors import DamageError, ModelmakeError
from modelmake.core.build.build import Build
from modelmake.core.cache.explain import summarize
from modelmake.core.cache.lookup import CacheLookup, actions_for
from modelmake.core.graph.action import Action
from modelmake.core.graph.results import ActionResult, TargetResult
from modelmake.core.graph.target import TargetNode


@dataclass(frozen=True)
class Prospect:
    action: Action
    cached: bool
    causes: Sequence[str]
    """Why it will run. For one that is cached, why it last did."""
    waits_for: Sequence[Action] = ()
    """With no causes of its own, it runs only if one of these gives a new output."""

    @property
    def reason(self) -> str:
        names = dict.fromkeys(a.kind if a.target == self.action.target else a.target for a in self.waits_for)
        return summarize(self.causes) or f"only if the result of {' or '.join(names)} changes"


@dataclass(frozen=True)
class Forecast:
    result: TargetResult
    prospects: Sequence[Prospect]


def forecast(build: Build, *, inspect: bool = False, after_fault: bool = False) -> dict[str, Forecast]:
    """With `inspect`, changed files are taken apart into the store, to tell what changed inside them.

    `after_fault` is as for `Build.current`.
    """
    needs = [output for goal in build.open for output in build.needs(goal)]
    actions = actions_for(needs)
    build.rebuilder.lookup.find(needs)
    for action in actions if inspect else ():
        lookup = build.rebuilder.lookup
        if (
            action.inspects
            and lookup.last_results.last(action)
            and all(a in lookup.resolved for a in action.upstream)
        ):
            build.run_action(action)
    lookup = build.rebuilder.lookup
    lookup.find(needs)
    build.note_used(actions)
    prospects: dict[str, list[Prospect]] = {goal.name: [] for goal in build.goals}
    for action in actions:
        prospects[action.target].append(_prospect(lookup, action))
    forecasts = {goal.name: Forecast(build.target_result(goal), ()) for goal in build.goals}
    for goal in build.open:
        stale = [
            s.name for s in goal.gates if forecasts[s.name].result.status != "fresh" and not build.is_known(s)
        ]
        forecasts[goal.name] = Forecast(
            _result(build, goal, prospects[goal.name], stale, after_fault), prospects[goal.name]
        )
    return forecasts


def _prospect(lookup: CacheLookup, action: Action) -> Prospect:
    if action in lookup.resolved:
        return Prospect(action, True, lookup.resolved[action].causes)
    waits_for = [source for source in action.upstream if source not in lookup.resolved]
    try:
        causes = lookup.causes(action, inputs := lookup.resolver.inputs(action))
        mismatch = [] if waits_for else lookup.remote_mismatch(action, inputs)
        causes += tuple(f"against the remote cache's entry, {c}" for c in mismatch if c not in causes)
    except (ModelmakeError, OSError) as error:
        causes = (str(error).splitlines()[0],)
    return Prospect(
        action, False, causes or (() if waits_for else ("its stored result is missing",)), waits_for
    )


def _result(
    build: Build, goal: TargetNode, prospects: Sequence[Prospect], unchecked: Sequence[str], after_fault: bool
) -> TargetResult:
    actions = tuple(
        ActionResult(p.action.kind, "cached")
        if p.cached
        else ActionResult(p.action.kind, "pending", p.reason)
        for p in prospects
    )
    stale = TargetResult(goal.name, "stale", actions=actions)
    if pending := [prospect for prospect in prospects if not prospect.cached]:
        return replace(stale, reason=min(pending, key=lambda prospect: not prospect.causes).reason)
    if unchecked:
        return replace(stale, reason=f"{unchecked[0]} has to be checked first")
    with suppress(DamageError):
        if finish := build.current(goal, after_fault=after_fault):
            return replace(build.target_result(goal, finish), status="fresh", reason=None, actions=actions)
    return replace(stale, reason=build.why_written(build.rebuilder.lookup, goal).replace(" was ", " is ", 1))
