"""`compile report`."""

from pathlib import Path

import click

from modelmake.cli import terminal
from modelmake.cli.completion import targets_argument
from modelmake.cli.report import page
from modelmake.cli.report.data import page_data
from modelmake.core.base.errors import UsageError
from modelmake.core.base.paths import workspace_path
from modelmake.core.store.blobs import Store
from modelmake.workspace.selection import Selection
from modelmake.workspace.workspace import Workspace

_FILE = "report.html"


@click.command("report", epilog="Example: compile report --open")
@targets_argument
@click.option(
    "-o", "--output", type=click.Path(dir_okay=False, path_type=Path), help=f"[default: build/{_FILE}]"
)
@click.option("--open", "show", is_flag=True, help="Open it in a browser.")
@terminal.json_option
@click.pass_obj
def command(folder: Path, targets: Selection, output: Path | None, show: bool, as_json: bool) -> None:
    """Write one HTML page of the targets and the last build.

    It has the graph, a timeline, and each artifact's details. It needs no server and no network.
    """
    with terminal.stdout_reserved():
        workspace = Workspace(folder)
        text = page.render(page_data(workspace, targets))
    path = (folder / output).resolve() if output else workspace.context.build_folder / _FILE
    label = workspace_path(workspace.root, path)
    if not output and path.exists() and not page.is_ours(path):
        raise UsageError(f"{label} is in the way, and is not a report.\nMove it, or give --output.")
    try:
        Store(path.parent, temporary=path.parent).write(path, text.encode())
    except OSError as error:
        raise UsageError(f"cannot write {label}: {error.strerror}.\nGive --output another path.") from None
    if as_json:
        terminal.result({"path": label})
    else:
        terminal.say(f"wrote {label}")
    if show:
        click.launch(path.as_uri())
