"""`compile affected`."""

from pathlib import Path

import click

from modelmake.cli import terminal
from modelmake.cli.completion import selection_options
from modelmake.cli.display import Display
from modelmake.workspace.affected import affected, find_change
from modelmake.workspace.selection import Selection
from modelmake.workspace.workspace import Workspace


@click.command("affected", epilog="Example: compile affected --since origin/main")
@click.argument("paths", nargs=-1, metavar="[PATH]...", type=click.Path(readable=False, path_type=Path))
@click.option(
    "--since", metavar="REV", help="Take all that changed since the merge base with REV, committed or not."
)
@click.option("--offline", is_flag=True, help="Do not ask the remote cache what targets depend on.")
@selection_options
@terminal.json_option
@click.pass_obj
def command(
    folder: Path, paths: tuple[Path, ...], since: str | None, targets: Selection, offline: bool, as_json: bool
) -> None:
    """Print the targets that a change affects, in any project. When in doubt, a target is affected."""
    if not paths and since is None:
        raise click.UsageError("Name the paths that changed, or give --since REV.")
    with terminal.stdout_reserved():
        workspace = Workspace(folder, offline=offline)
        change = find_change(workspace, [folder / path for path in paths], since)
        found = affected(workspace, None, change, Display(verbose=False), only=targets)
    if as_json:
        reasons = {name: {"reason": reason} for name, reason in found}
        terminal.result({"targets": reasons})
    elif found:
        terminal.say("\n".join(target.name for target in found))
