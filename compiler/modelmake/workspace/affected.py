"""`compile affected`: the targets that a change to some paths, or the work on a branch, affects."""

import os
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

from modelmake.core.base.errors import UsageError
from modelmake.core.graph.events import Listener
from modelmake.core.graph.target import TargetNode
from modelmake.core.inputs.changed_paths import ChangedPaths
from modelmake.core.inputs.reads.files import GlobRead
from modelmake.core.queries.affected import affected_targets, cause_of
from modelmake.core.settings.options import BuildOptions
from modelmake.workspace import lockfile
from modelmake.workspace.git import Branch
from modelmake.workspace.projects import project_of, upward
from modelmake.workspace.rules_reads import track_rules
from modelmake.workspace.workspace import Workspace

# These hold settings, or decide which packages a fresh machine installs.
_SETUP = (
    "pyproject.toml",
    ".python-version",
    "environment.y*ml",
    "constraints*.txt",
    "requirements",
    "requirements*.txt",
    "requirements*.in",
    "uv.lock",
    "poetry.lock",
    "pdm.lock",
    "pixi.lock",
    "Pipfile.lock",
    "pylock*.toml",
)


def find_change(workspace: Workspace, paths: Sequence[Path], since: str | None) -> ChangedPaths:
    """The given paths, and what git says has changed since the revision `since`."""
    lock_path = workspace.root / lockfile.NAME
    moved = [str(path.absolute()) for path in paths]
    edited: list[str] = []
    pins: set[str] | None = set()
    if since is not None:
        branch = Branch(workspace.root, since)
        # Where git is not told to ignore them, our own files would pass for changes.
        own = (f"{workspace.context.build_folder}/", f"{workspace.context.store_folder}/")
        appeared, edited = ([path for path in side if not path.startswith(own)] for side in branch.changes())
        moved += appeared
        try:
            before = lockfile.parse_pins(branch.earlier(lock_path))
        except (UsageError, ValueError):
            before = {}
        pins = {location for location, _ in before.items() ^ workspace.lock_file.pins.items()}
    if any(lock_path.is_relative_to(path.resolve()) for path in paths):
        pins = None
    return ChangedPaths(workspace.root, moved, edited, pins)


def affected(
    workspace: Workspace,
    patterns: Sequence[str] | None,
    change: ChangedPaths,
    listener: Listener,
    *,
    require_remote: bool = False,
) -> dict[TargetNode, str]:
    """The selected targets that are affected, each with a reason. None selects every target.

    No project may have been loaded yet, or what its rules files read would go unseen.
    """
    targets = workspace.targets
    assert not targets.declared
    reported = track_rules(workspace)
    nodes = targets.select_all() if patterns is None else targets.select(patterns)

    @cache
    def redeclared(project: str) -> str | None:
        # Rules files share modules, and so state. Any of them could alter any target of their project.
        reads = [*_setup(project), *reported[project].values]
        return next(filter(None, (cause_of(change, read) for read in reads)), None)

    options = BuildOptions(verify="off", dry_run=True, require_remote=require_remote)
    with workspace.build(nodes, options, listener) as build:
        reasons = affected_targets(build, change, lambda node: redeclared(project_of(node.name)))
    return {node: reasons[node] for node in nodes if node in reasons}


def _setup(project: str) -> Iterator[str]:
    """The reads that stand for a project's set of rules files, its settings and its requirements."""
    yield GlobRead.of(os.path.join(project, "rules/*.[pP][yY]"))
    yield from (GlobRead.of(os.path.join(folder, name)) for folder in upward(project) for name in _SETUP)
