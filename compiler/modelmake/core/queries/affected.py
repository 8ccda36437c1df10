"""Which goals a change reaches, by their declared inputs and by what their actions were recorded to read."""

from collections import defaultdict
from collections.abc import Callable, Iterator

from modelmake.core.base.errors import ModelmakeError
from modelmake.core.build.build import Build
from modelmake.core.cache.lookup import CacheLookup, actions_for
from modelmake.core.graph.action import Action, Code, Output
from modelmake.core.graph.target import TargetNode
from modelmake.core.inputs.changed_paths import ChangedPaths
from modelmake.core.settings.options import LEVELS
from modelmake.core.store.records import ReadSet


def reached(
    build: Build, change: ChangedPaths, redeclared: Callable[[TargetNode], str | None]
) -> dict[TargetNode, str]:
    """Each goal that is reached, with a reason. `redeclared` says why a goal's rule may have changed."""
    lookup = build.rebuilder.lookup
    files = [goal.files for goal in build.goals]
    lookup.find_ahead(files)
    lookup.find(files)
    actions = actions_for([*files, *(check for goal in build.goals for check in _checks(lookup, goal))])
    own: defaultdict[str, list[Action]] = defaultdict(list)
    for action in actions:
        own[action.target].append(action)
    # A check that was never made is let off, or --verify quick would leave every target affected. But not
    # if it runs code that no other action has, such as a function that gives samples.
    seen = {code for action in actions if action in lookup.resolved for code in _code(action)}
    required = {*actions_for(files), *(action for action in actions if not seen.issuperset(_code(action)))}

    certain: dict[TargetNode, str] = {}
    reasons: dict[TargetNode, str] = {}
    for goal in build.goals:
        actions = own[goal.name]
        causes = (change.cause(read) for action in actions for read in _reads(lookup, action))
        inherited = (f"it is made from {source.name}" for source in goal.sources if source in certain)
        if reason := redeclared(goal) or next(filter(None, causes), None) or next(inherited, None):
            certain[goal] = reasons[goal] = reason
        elif gate := next((gate for gate in goal.gates if gate in reasons), None):
            reasons[goal] = f"it is made from {gate.name}"
        elif doubt := next((action for action in actions if _in_doubt(lookup, action, required)), None):
            reasons[goal] = f"what its {doubt.kind} action reads is not recorded for its present inputs"
    return reasons


def _checks(lookup: CacheLookup, goal: TargetNode) -> Iterator[Output]:
    """From the strongest down to one that has been made."""
    for check in filter(None, map(goal.checks.get, LEVELS)):
        yield check
        if lookup.find([check]):
            return


def _code(action: Action) -> list[Code]:
    return [leaf for leaf in action.leaves.values() if isinstance(leaf, Code)]


def _reads(lookup: CacheLookup, action: Action) -> Iterator[str]:
    declared: ReadSet = {}
    try:
        inputs = lookup.resolver.inputs(action, declared)
    except (ModelmakeError, OSError):
        inputs = {}
    yield from declared
    yield from (f"module:{c.file}" for c in _code(action) if c.file)
    if action in lookup.resolved:
        yield from lookup.resolved[action].read_set
    else:
        yield from (read for read_set in lookup.earlier_reads(action, inputs) for read in read_set)


def _in_doubt(lookup: CacheLookup, action: Action, required: set[Action]) -> bool:
    """On other inputs than it has run on, an action may read anything."""
    if action in lookup.resolved:
        return False
    try:
        return action in required or any(lookup.earlier_reads(action, lookup.resolver.inputs(action)))
    except (ModelmakeError, OSError):
        return True
