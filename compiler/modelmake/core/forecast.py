"""What a build would do and why, told without doing it."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from modelmake.core.action import Action
from modelmake.core.build import Build
from modelmake.core.causes import summarize
from modelmake.core.errors import DamageError, ModelmakeError
from modelmake.core.goal import Goal
from modelmake.core.result import ActionResult, TargetResult
from modelmake.core.view import View, actions_for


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
    build.rebuilder.view.find(needs)
    for action in actions if inspect else ():
        view = build.rebuilder.view
        if action.inspects and view.history.last(action) and all(a in view.resolved for a in action.upstream):
            build.run_action(action)
    view = build.rebuilder.view
    view.find(needs)
    build.note_used(actions)
    prospects: dict[str, list[Prospect]] = {goal.name: [] for goal in build.goals}
    for action in actions:
        prospects[action.target].append(_prospect(view, action))
    forecasts = {goal.name: Forecast(build.target_result(goal), ()) for goal in build.goals}
    for goal in build.open:
        stale = [
            s.name for s in goal.gates if forecasts[s.name].result.status != "fresh" and not build.is_known(s)
        ]
        forecasts[goal.name] = Forecast(
            _result(build, goal, prospects[goal.name], stale, after_fault), prospects[goal.name]
        )
    return forecasts


def _prospect(view: View, action: Action) -> Prospect:
    if action in view.resolved:
        return Prospect(action, True, view.resolved[action].causes)
    waits_for = [source for source in action.upstream if source not in view.resolved]
    try:
        causes = view.causes(action, facts := view.valuer.facts(action))
        mismatch = [] if waits_for else view.remote_mismatch(action, facts)
        causes += tuple(f"against the remote cache's entry, {c}" for c in mismatch if c not in causes)
    except (ModelmakeError, OSError) as error:
        causes = (str(error).splitlines()[0],)
    return Prospect(
        action, False, causes or (() if waits_for else ("its stored result is missing",)), waits_for
    )


def _result(
    build: Build, goal: Goal, prospects: Sequence[Prospect], unchecked: Sequence[str], after_fault: bool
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
    return replace(stale, reason=build.why_written(build.rebuilder.view, goal).replace(" was ", " is ", 1))
