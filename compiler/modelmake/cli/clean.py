"""`compile clean`."""

from pathlib import Path

import click

from modelmake.cli import terminal
from modelmake.cli.completion import targets_argument
from modelmake.core.graph.results import SCHEMA
from modelmake.core.settings.options import BuildOptions
from modelmake.workspace.projects import project_of
from modelmake.workspace.workspace import Workspace


@click.command("clean", epilog="Example: compile clean 'digits*'")
@targets_argument
@click.option("--dry-run", is_flag=True, help="Say what would be removed.")
@terminal.json_option
@click.pass_obj
def command(folder: Path, targets: tuple[str, ...], dry_run: bool, as_json: bool) -> None:
    """Remove outputs, by default all that modelmake made here. The store keeps them."""
    with terminal.stdout_reserved():
        workspace = Workspace(folder)
        names = [node.name for node in workspace.targets.select(targets)] if targets else []
    with workspace.build([], BuildOptions(dry_run=True)) as build:
        outputs = build.outputs
        if not targets:
            # No rules file is run, so this also finds the outputs of targets that are no longer declared.
            projects = workspace.targets.projects
            chosen = set(projects.default())
            names = [n for n in outputs.made() if projects.start == "." or project_of(n) in chosen]
        remove = outputs.is_ours if dry_run else outputs.remove
        removed = [outputs.label(name) for name in names if remove(name)]
    if as_json:
        terminal.document({"schema": SCHEMA, "ok": True, "error": None, "removed": removed})
        return
    for label in removed:
        terminal.say(f"{'would remove' if dry_run else 'removed'} {label}")
