"""`compile affected`: the targets that a change to some paths, or the work on a branch, affects."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from modelmake.core.base.errors import UsageError
from modelmake.core.build.output_folders import OutputFolders
from modelmake.core.graph.events import Listener
from modelmake.core.queries.affected import affected_targets
from modelmake.core.settings.options import BuildOptions
from modelmake.workspace.change import Change
from modelmake.workspace.git import Branch
from modelmake.workspace.projects import project_of
from modelmake.workspace.redeclared import Redeclared
from modelmake.workspace.rules_reads import track_rules
from modelmake.workspace.selection import Selection
from modelmake.workspace.targets import Targets
from modelmake.workspace.workspace import Workspace

_EVERYTHING = Selection()


class Affected(NamedTuple):
    """An affected target. A glob stands for those of a broken project whose names are not known."""

    name: str
    reason: str


def find_change(workspace: Workspace, paths: Sequence[Path], since: str | None) -> Change:
    """The given paths, and what git says has changed since the revision `since`."""
    return Change(workspace, paths, None if since is None else Branch(workspace.root, since))


def affected(
    workspace: Workspace,
    to_build: Selection | None,
    change: Change,
    listener: Listener,
    *,
    only: Selection = _EVERYTHING,
    require_remote: bool = False,
) -> list[Affected]:
    """The affected targets among those that are `to_build`, in which a mistake raises UsageError.

    With None it covers every project, narrowed by the tags and exclusions of `only`. A mistake then makes
    its project or its target affected. No project may have been loaded yet, or its reads would go unseen.
    """
    targets = workspace.targets
    assert not targets.declared
    reported = track_rules(workspace)
    if to_build is None:
        names, reasons = _plan_all(targets, only)
    else:
        names, reasons = [node.name for node in targets.select(to_build)], {}
    broken = targets.included(targets.broken, only) if to_build is None else []
    nodes = [targets.nodes[name] for name in names if name not in reasons]
    options = BuildOptions(verify="off", dry_run=True, require_remote=require_remote)
    with workspace.build(nodes, options, listener) as build:
        projects = [*(project_of(node.name) for node in build.targets), *broken]
        reads = {project: reported[project].values if project in reported else {} for project in projects}
        redeclared = Redeclared(workspace, change, reads, listener)
        for text in dict.fromkeys(
            [*(str(targets.broken[project][0]) for project in broken), *reasons.values()]
        ):
            listener.notice(f"{text}\nThe targets that this stops count as affected.")
        reasons |= {
            node.name: why for node, why in affected_targets(build, change, redeclared.reason).items()
        }
        found = [Affected(name, reasons[name].partition("\n")[0]) for name in names if name in reasons]
        for project in broken:
            reason = "its project's rules fail: " + str(targets.broken[project][0]).partition("\n")[0]
            known = dict.fromkeys(_last_known(project, targets, redeclared, build.outputs))
            stand_ins = known or ["*" if project == "." else f"{project}/*"]
            found += [
                Affected(n, reason) for n in stand_ins if not only.excludes(n, targets.projects.current)
            ]
    return found


def _plan_all(targets: Targets, only: Selection) -> tuple[list[str], dict[str, str]]:
    """The names of the selected targets of every project that loads, and the errors in planning them."""
    targets.load_all(only)
    targets.check_tags(only)
    names = [
        name
        for name, target in targets.declared.items()
        if only.accepts(target.rule.tags) and not only.excludes(name, targets.projects.current)
    ]
    errors = {}
    for name in names:
        try:
            targets.plan([name])
        except UsageError as error:
            errors[name] = str(error)
    return names, errors


def _last_known(
    project: str, targets: Targets, redeclared: Redeclared, outputs: OutputFolders
) -> Iterator[str]:
    """The targets of a broken project: those of the merge base or else of its outputs, and its first ones."""
    if (base := redeclared.base.get(project)) and base.hashes:
        yield from base.hashes
    else:
        yield from (
            name for name in outputs.made("" if project == "." else project) if project_of(name) == project
        )
    yield from targets.broken[project][1]
