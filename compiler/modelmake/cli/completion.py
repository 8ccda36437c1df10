"""`compile completion`, and the arguments that a shell can complete with target names."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import click

from modelmake.cli import terminal
from modelmake.core.base.errors import ModelmakeError
from modelmake.workspace.targets import Targets
from modelmake.workspace.workspace import Workspace

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

_PROGRAMS = ("compile", "modelmake")


def _names(context: click.Context, _: click.Parameter, start: str) -> list[str]:
    """Nothing may print over the prompt: neither a rules file nor an error."""
    folder = Path(context.find_root().params.get("folder") or ".")
    with suppress(ModelmakeError, OSError), open(os.devnull, "w") as nowhere, terminal.stdout_reserved():
        os.dup2(nowhere.fileno(), 1)
        os.dup2(nowhere.fileno(), 2)
        return [name for name in _spellings(Workspace(folder).targets, start) if name.startswith(start)]
    return []


def _spellings(targets: Targets, start: str) -> Iterator[str]:
    """It runs the rules of those projects alone whose targets could begin with `start`."""
    root = "//" if start.startswith("//") else ""
    for project in targets.projects.all:
        # In a member project, its own targets go by their short names.
        is_near = project == targets.projects.current and "/" not in start
        prefix = "" if is_near else root if project == "." else f"{root}{project}/"
        if prefix.startswith(start) or start.startswith(prefix):
            with suppress(ModelmakeError):
                yield from (prefix + name.rpartition("/")[2] for name in targets.load(project))


def _names_or_files(
    context: click.Context, parameter: click.Parameter, start: str
) -> "list[str] | list[CompletionItem]":
    from click.shell_completion import CompletionItem

    return _names(context, parameter, start) or [CompletionItem(start, type="file")]


targets_argument = click.argument("targets", nargs=-1, metavar="[TARGET|GLOB]...", shell_complete=_names)
target_argument = click.argument("target", shell_complete=_names)
artifact_argument = click.argument("target", metavar="TARGET|FILE", shell_complete=_names_or_files)


@click.command("completion", epilog='Example: eval "$(compile completion bash)"')
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def command(context: click.Context, shell: str) -> None:
    """Print a shell's script for completing target names.

    It completes commands and options too. In ~/.bashrc or ~/.zshrc, use it as in the example. For fish,
    pipe it into `source`.
    """
    from click.shell_completion import get_completion_class

    completer = get_completion_class(shell)
    assert completer
    for program in _PROGRAMS:
        terminal.say(
            completer(context.find_root().command, {}, program, f"_{program.upper()}_COMPLETE").source()
        )
