"""`compile log`."""

from pathlib import Path

import click

from modelmake.cli import terminal
from modelmake.cli.completion import target_argument
from modelmake.core.worker.protocol import LOG_FILE
from modelmake.workspace.workspace import Workspace

_CHARACTERS_AT_ONCE = 1 << 16


@click.command("log", epilog="Example: compile log resnet")
@target_argument
@click.option(
    "--path", "only_path", is_flag=True, help="Print the log's folder, which has what a failure kept."
)
@click.pass_obj
def command(folder: Path, target: str, only_path: bool) -> None:
    """Print what a target's stages wrote when each last ran here."""
    with terminal.stdout_reserved():
        workspace = Workspace(folder)
        name = workspace.node(target).name
    logs = workspace.context.log_folder(name)
    if only_path:
        terminal.say(str(logs))
        return
    files = sorted(logs.glob(f"*/{LOG_FILE}"), key=lambda file: file.stat().st_mtime_ns)
    if not files:
        terminal.note(
            f'No stage of "{name}" has run in this checkout. `compile build --force {name}` runs them.'
        )
    for file in files:
        terminal.say(f"== {file.parent.name} ==")
        _print(file)


def _print(log: Path) -> None:
    """Print a log of any size in constant memory, and end its last line."""
    last = "\n"
    with log.open(errors="replace") as file:
        while text := file.read(_CHARACTERS_AT_ONCE):
            terminal.say(last := text, end="")
    if not last.endswith("\n"):
        terminal.say("")
