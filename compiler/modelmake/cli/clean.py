"""`compile clean`."""

from collections.abc import Collection
from pathlib import Path

import click

from modelmake.cli import terminal
from modelmake.cli.completion import targets_argument
from modelmake.core.settings.options import BuildOptions
from modelmake.workspace.projects import project_of
from modelmake.workspace.selection import Selection
from modelmake.workspace.targets import Targets
from modelmake.workspace.workspace import Workspace


@click.command("clean", epilog="Example: compile clean 'digits*'")
@targets_argument
@click.option("--orphans", "only_orphans", is_flag=True, help="Take only the outputs whose target is gone.")
@click.option("--dry-run", is_flag=True, help="Say what would be removed.")
@terminal.json_option
@click.pass_obj
def command(folder: Path, targets: Selection, only_orphans: bool, dry_run: bool, as_json: bool) -> None:
    """Remove outputs, by default all that modelmake made here. The store keeps them.

    A name or a glob also matches the outputs of targets that are no longer declared.
    """
    workspace = Workspace(folder)
    with terminal.stdout_reserved(), workspace.build([], BuildOptions(dry_run=True)) as build:
        outputs = build.outputs
        names = _chosen(workspace.targets, targets, dict.fromkeys(outputs.made()))
        if only_orphans:
            for project in dict.fromkeys(map(project_of, names)):
                workspace.targets.load(project)
            names = [name for name in names if name not in workspace.targets.declared]
        remove = outputs.is_removable if dry_run else outputs.remove
        removed = [outputs.label(name) for name in names if remove(name)]
    if as_json:
        terminal.result({"removed": removed})
        return
    for label in removed:
        terminal.say(f"{'would remove' if dry_run else 'removed'} {label}")


def _chosen(targets: Targets, selection: Selection, made: Collection[str]) -> list[str]:
    if selection.patterns or selection.tags:
        return targets.names(selection, also=made)
    # No rules file is run, so a broken one does not stop this.
    projects = targets.projects
    default = set(projects.default())
    near = (name for name in made if projects.start == "." or project_of(name) in default)
    return [name for name in near if not selection.excludes(name, projects.current)]
