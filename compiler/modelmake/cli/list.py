"""`compile list`."""

from pathlib import Path

import click

from modelmake.cli import terminal
from modelmake.cli.completion import targets_argument
from modelmake.workspace.artifacts import states
from modelmake.workspace.selection import Selection
from modelmake.workspace.workspace import Workspace


@click.command("list", epilog="Example: compile list 'resnet*'")
@targets_argument
@terminal.json_option
@click.pass_obj
def command(folder: Path, targets: Selection, as_json: bool) -> None:
    """List the targets, and mark outputs that are out of date."""
    with terminal.stdout_reserved():
        workspace = Workspace(folder)
        results = states(workspace, targets)
    listed, rows = {}, []
    for name, result in results.items():
        rule = workspace.targets.declared[name].rule
        is_there = (workspace.context.build_folder / name).is_dir()
        state = "up to date" if result.status == "fresh" else "out of date" if is_there else "not built"
        listed[name] = {"rule": rule.kind, "declared": rule.where, "state": state, "tags": list(rule.tags)}
        rows.append([name, rule.kind, rule.where, state, ", ".join(rule.tags)])
    if as_json:
        terminal.result({"targets": listed})
    else:
        terminal.columns(rows if any(row[-1] for row in rows) else [row[:-1] for row in rows])
