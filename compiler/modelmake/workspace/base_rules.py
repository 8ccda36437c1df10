"""What the rules files declared at the merge base.

They run in a process of their own, so that neither revision's rules see what the other's did to a library.
"""

import json
import os
import subprocess
import sys
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from modelmake.core.base.errors import UsageError
from modelmake.core.base.paths import is_within
from modelmake.core.inputs.changed_paths import ChangedPaths
from modelmake.core.inputs.module_paths import OWN_FOLDER, base_path, is_installed
from modelmake.core.inputs.reads import parse_read
from modelmake.workspace.base_tree import base_tree
from modelmake.workspace.change import Change
from modelmake.workspace.declarations import Declarations
from modelmake.workspace.git import Branch
from modelmake.workspace.rules_reads import track_rules
from modelmake.workspace.side_effects import SideEffects
from modelmake.workspace.workspace import Workspace

_BOOT = "import sys; sys.path[:] = {path!r}; from modelmake.workspace.base_rules import main; main()"


class BaseProject(NamedTuple):
    """One project at the merge base."""

    hashes: dict[str, str | None]
    """The hash of each target's declaration. None if it could not be planned."""
    reads: Sequence[str] = ()
    fault: str | None = None
    """Why its declarations cannot be relied on."""
    has_unseen_reads: bool = False
    """Whether its rules files may depend on more than they are seen to read."""


def base_projects(
    workspace: Workspace, change: Change, branch: Branch, reads: Mapping[str, Collection[str]]
) -> dict[str, BaseProject]:
    """The projects in `reads`, which has what their rules files read now. A new one has no targets."""
    paths = {path for read in set().union(*reads.values()) for path in parse_read(read).paths()}
    copied = {os.path.realpath(workspace.root / path) for path in paths}
    try:
        with base_tree(branch, {*change.moved, *change.edited}, copied) as top:
            root = top / workspace.root.relative_to(branch.top)
            found = _run(workspace, top, branch.top, root, list(reads))
            from_copy = ChangedPaths(root, change.moved, change.edited)
            return {project: _checked(base, from_copy) for project, base in found.items()}
    except (OSError, ValueError, UsageError) as error:
        return dict.fromkeys(reads, BaseProject({}, fault=str(error), has_unseen_reads=True))


def _run(
    workspace: Workspace, top: Path, original: Path, root: Path, projects: list[str]
) -> dict[str, BaseProject]:
    def moved(entry: str) -> str:
        """The repository's own folders on the module search path are taken from the copy too."""
        is_users = is_within(entry, str(original)) and not (
            is_installed(entry) or is_within(OWN_FOLDER, entry)
        )
        return str(top / os.path.relpath(entry, original)) if is_users else entry

    path = list(dict.fromkeys([*map(moved, base_path()), os.path.dirname(OWN_FOLDER)]))
    answer = top.with_name(f"{top.name}.json")
    request = {"top": top, "original": original, "root": root, "real_root": workspace.root, "answer": answer}
    # The context has the other variables as they were before today's rules files could set any.
    ours = {name: value for name, value in os.environ.items() if name.startswith("MODELMAKE_")}
    done = subprocess.run(
        [sys.executable, "-P", "-B", "-c", _BOOT.format(path=path)],
        input=json.dumps(
            {name: str(value) for name, value in request.items()} | {"projects": projects}
        ).encode(),
        capture_output=True,
        cwd=root,
        env={**ours, **workspace.context.environment, "PYTHONPATH": os.pathsep.join(path)},
        check=False,
    )
    if not answer.exists():
        said = (
            done.stderr.decode(errors="replace").strip().rpartition("\n")[2].replace(str(top), str(original))
        )
        raise UsageError(said or f"their process ended with the status {done.returncode}.")
    return {project: BaseProject(*fields) for project, fields in json.loads(answer.read_bytes()).items()}


def _checked(base: BaseProject, changes: ChangedPaths) -> BaseProject:
    """A link or an absolute path can lead out of the copy, to a file as it is now."""
    for read in base.reads:
        if path := next(iter(parse_read(read).affected_by(changes)), None):
            return base._replace(fault=f"they read {path}, whose earlier content is out of their reach.")
    return base


def main() -> None:
    """Run the rules files that the request on standard input names, and write the answer."""
    request: dict[str, Any] = json.load(sys.stdin)
    top, original = request["top"], request["original"]
    try:
        workspace = Workspace(Path(request["root"]))
    except UsageError as error:
        sys.exit(str(error).partition("\n")[0])
    if workspace.root != Path(request["root"]):
        sys.exit("the workspace had another root.")
    targets, reported = workspace.targets, track_rules(workspace)
    declarations = Declarations(Path(request["real_root"]), top, original)
    effects, answer = SideEffects([top, original]), {}
    for project in request["projects"]:
        with effects.refused():
            try:
                names, fault = targets.load(project), None
            except UsageError as error:
                names, fault = [], str(error).partition("\n")[0].replace(top, original)
        reads = list(reported[project].values) if project in reported else []
        answer[project] = BaseProject(
            dict.fromkeys(names), reads, effects.first or fault, effects.started_program
        )
    # Only now, since planning loads other projects, whose side effects would be put down to this one.
    with effects.refused():
        for base in answer.values():
            for name in base.hashes:
                with suppress(UsageError):
                    base.hashes[name] = declarations.hash(*targets.plan([name]))
    Path(request["answer"]).write_text(json.dumps(answer))
