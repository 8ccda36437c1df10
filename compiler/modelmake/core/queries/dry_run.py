"""The dry run: what a build would do and why, without doing it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from modelmake.core.base.errors import DamageError, ModelmakeError
from modelmake.core.build.build import Build
from modelmake.core.cache.explain import summarize
from modelmake.core.cache.lookup import CacheLookup
from modelmake.core.graph.action import Action, actions_for
from modelmake.core.graph.results import ActionResult, TargetResult


class ActionPlan(NamedTuple):
    """Whether an action would run, and why."""

    action: Action
    cached: bool
    causes: Sequence[str]
    """Why it would run. For one that is cached, why it last did."""
    waits_for: Sequence[Action] = ()
    """The upstream actions that would run. Without `causes`, it runs only if their outputs change."""

    @property
    def reason(self) -> str:
        names = dict.fromkeys(a.kind if a.target == self.action.target else a.target for a in self.waits_for)
        return summarize(self.causes) or f"only if the result of {' or '.join(names)} changes"

    @property
    def result(self) -> ActionResult:
        kind = self.action.kind
        return ActionResult(kind, "cached") if self.cached else ActionResult(kind, "pending", self.reason)


class TargetPlan(NamedTuple):
    """A target's status, and what would become of each of its actions."""

    result: TargetResult
    actions: Sequence[ActionPlan]


def dry_run(build: Build, *, inspect: bool = False, after_fault: bool = False) -> dict[str, TargetPlan]:
    """The plan of each target, by its name. `after_fault` is as for `Statuses.of`.

    With `inspect`, changed files are unpacked into the store, to tell what changed inside them.
    """
    actions = actions_for(needs := build.needs(build.pending))
    build.lookup.find(needs)
    for action in actions:
        lookup = build.lookup
        if inspect and action.inspects and lookup.is_ready(action) and lookup.last_results.last(action):
            build.run_action(action)
            build.lookup.find(needs)
    lookup, statuses, plans = build.lookup, build.statuses, {}
    lookup.find(needs)
    statuses.note_used(actions)
    for target in build.targets:
        own = [_plan(lookup, action) for action in statuses.used[target.name]]
        try:
            status = statuses.of(target, lookup, after_fault=after_fault)
        except DamageError:
            status = TargetResult(target.name, "stale", reason="its stored result is missing or damaged")
        if pending := [plan for plan in own if not plan.cached]:
            surest = min(pending, key=lambda plan: not plan.causes)
            status = TargetResult(target.name, "stale", reason=surest.reason)
        results = status.actions or tuple(plan.result for plan in own)
        plans[target.name] = TargetPlan(replace(status, actions=results), own)
    return plans


def _plan(lookup: CacheLookup, action: Action) -> ActionPlan:
    if action in lookup.resolved:
        return ActionPlan(action, True, lookup.resolved[action].causes)
    waits_for = [source for source in action.upstream if source not in lookup.resolved]
    try:
        causes = lookup.causes(action, inputs := lookup.resolver.inputs(action))
        mismatch = [] if waits_for else lookup.remote_mismatch(action, inputs)
        local = set(causes)
        causes += tuple(f"against the remote cache's entry, {c}" for c in mismatch if c not in local)
    except (ModelmakeError, OSError) as error:
        causes = (str(error).splitlines()[0],)
    if not (causes or waits_for):
        causes = ("its stored result is missing",)
    return ActionPlan(action, False, causes, waits_for)
