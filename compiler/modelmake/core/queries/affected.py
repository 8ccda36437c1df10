"""Which targets a change to some paths affects, by their declared inputs and their recorded reads."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, partial

from modelmake.core.base.errors import ModelmakeError
from modelmake.core.base.paths import workspace_path
from modelmake.core.build.build import Build
from modelmake.core.cache.lookup import CacheLookup
from modelmake.core.graph.action import Action, Code, Output, actions_for
from modelmake.core.graph.target import TargetNode
from modelmake.core.inputs.changed_paths import ChangedPaths
from modelmake.core.inputs.reads import parse_read
from modelmake.core.inputs.reads.files import ModuleRead
from modelmake.core.settings.options import LEVELS


def affected_targets(
    build: Build, changes: ChangedPaths, redeclared: Callable[[TargetNode], str | None]
) -> dict[TargetNode, str]:
    """Each affected target, with a reason. `redeclared` says why a target's rule may have changed."""
    lookup, files = build.lookup, [target.files for target in build.targets]
    lookup.prefetch(files)
    lookup.find(files)
    lookup.find(figures := [figure for target in build.targets for figure in target.figures])
    checks = [check for target in build.targets for check in _checks(lookup, target)]
    actions = actions_for([*files, *checks, *figures])
    own: defaultdict[str, list[Action]] = defaultdict(list)
    for action in actions:
        own[action.target].append(action)
    # A check that was never made does not count, or --verify quick would leave every target affected. It
    # does if it runs code that no other action has, such as a function that gives samples.
    seen = {code for action in actions if action in lookup.resolved for code in _code(action)}
    required = {*actions_for(files), *(action for action in actions if not seen.issuperset(_code(action)))}

    cause = cache(partial(_cause_of, changes))
    certain: set[TargetNode] = set()
    reasons: dict[TargetNode, str] = {}
    for target in build.targets:
        causes = (cause(read) for action in own[target.name] for read in _reads(lookup, action))
        inherited = (f"it is made from {source.name}" for source in target.sources if source in certain)
        if reason := redeclared(target) or next(filter(None, causes), None) or next(inherited, None):
            certain.add(target)
            reasons[target] = reason
        elif source := next((source for source in target.checked_sources if source in reasons), None):
            reasons[target] = f"it is made from {source.name}"
        elif unknown := next((a for a in own[target.name] if _has_unknown_reads(lookup, a, required)), None):
            reasons[target] = f"what its {unknown.kind} action reads is not recorded for its present inputs"
    return reasons


def _cause_of(changes: ChangedPaths, read: str) -> str | None:
    """The first of the changes that affects a read, in words."""
    path = next(iter(parse_read(read).affected_by(changes)), None)
    return path and f"{workspace_path(changes.root, path) if os.path.isabs(path) else path} changed"


def _checks(lookup: CacheLookup, target: TargetNode) -> Iterator[Output]:
    """A target's checks, from the strongest down to the first that is cached."""
    for check in filter(None, map(target.checks.get, LEVELS)):
        yield check
        if lookup.find([check]):
            return


def _code(action: Action) -> list[Code]:
    return [leaf for leaf in action.leaves.values() if isinstance(leaf, Code)]


def _reads(lookup: CacheLookup, action: Action) -> Iterator[str]:
    inputs = {}
    with suppress(ModelmakeError, OSError):
        yield from lookup.resolver.declared_reads(action)
        inputs = lookup.resolver.inputs(action)
    yield from (ModuleRead.of(code.file) for code in _code(action) if code.file)
    if action in lookup.resolved:
        yield from lookup.resolved[action].read_set
    else:
        yield from (read for read_set in lookup.earlier_reads(action, inputs) for read in read_set)


def _has_unknown_reads(lookup: CacheLookup, action: Action, required: set[Action]) -> bool:
    """Whether an action that counts has not run on its present inputs, and so may read anything."""
    if action in lookup.resolved:
        return False
    try:
        return action in required or any(lookup.earlier_reads(action, lookup.resolver.inputs(action)))
    except (ModelmakeError, OSError):
        return True
