"""Which goals a change reaches, by their declared inputs and by what their actions were recorded to read."""

from collections import defaultdict
from collections.abc import Callable, Iterator

from modelmake.core.action import Action, Code, Output
from modelmake.core.build import Build
from modelmake.core.change import Change
from modelmake.core.errors import ModelmakeError
from modelmake.core.goal import LEVELS, Goal
from modelmake.core.reads import Readings
from modelmake.core.view import View, actions_for


def reached(build: Build, change: Change, redeclared: Callable[[Goal], str | None]) -> dict[Goal, str]:
    """Each goal that is reached, with a reason. `redeclared` says why a goal's rule may have changed."""
    view = build.rebuilder.view
    files = [goal.files for goal in build.goals]
    view.find_ahead(files)
    view.find(files)
    actions = actions_for([*files, *(check for goal in build.goals for check in _checks(view, goal))])
    own: defaultdict[str, list[Action]] = defaultdict(list)
    for action in actions:
        own[action.target].append(action)
    # A check that was never made is let off, or --verify quick would leave every target affected. But not
    # if it runs code that no other action has, such as a function that gives samples.
    seen = {code for action in actions if action in view.resolved for code in _code(action)}
    required = {*actions_for(files), *(action for action in actions if not seen.issuperset(_code(action)))}

    certain: dict[Goal, str] = {}
    reasons: dict[Goal, str] = {}
    for goal in build.goals:
        actions = own[goal.name]
        causes = (change.cause(read) for action in actions for read in _reads(view, action))
        inherited = (f"it is made from {source.name}" for source in goal.sources if source in certain)
        if reason := redeclared(goal) or next(filter(None, causes), None) or next(inherited, None):
            certain[goal] = reasons[goal] = reason
        elif gate := next((gate for gate in goal.gates if gate in reasons), None):
            reasons[goal] = f"it is made from {gate.name}"
        elif doubt := next((action for action in actions if _in_doubt(view, action, required)), None):
            reasons[goal] = f"what its {doubt.kind} action reads is not recorded for its present inputs"
    return reasons


def _checks(view: View, goal: Goal) -> Iterator[Output]:
    """From the strongest down to one that has been made."""
    for check in filter(None, map(goal.checks.get, LEVELS)):
        yield check
        if view.find([check]):
            return


def _code(action: Action) -> list[Code]:
    return [leaf for leaf in action.leaves.values() if isinstance(leaf, Code)]


def _reads(view: View, action: Action) -> Iterator[str]:
    declared: Readings = {}
    try:
        facts = view.valuer.facts(action, declared)
    except (ModelmakeError, OSError):
        facts = {}
    yield from declared
    yield from (f"module:{c.file}" for c in _code(action) if c.file)
    if action in view.resolved:
        yield from view.resolved[action].readings
    else:
        yield from (read for readings in view.earlier_reads(action, facts) for read in readings)


def _in_doubt(view: View, action: Action, required: set[Action]) -> bool:
    """On other inputs than it has run on, an action may read anything."""
    if action in view.resolved:
        return False
    try:
        return action in required or any(view.earlier_reads(action, view.valuer.facts(action)))
    except (ModelmakeError, OSError):
        return True
