"""`compile completion`, and the arguments that a shell can complete with target names."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from modelmake.cli import terminal
from modelmake.core.base.errors import ModelmakeError
from modelmake.workspace.selection import Selection
from modelmake.workspace.targets import Targets
from modelmake.workspace.workspace import Workspace

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

T = TypeVar("T")
_PROGRAMS = ("compile", "modelmake")


@contextmanager
def _quietly() -> Iterator[None]:
    """Nothing may print over the prompt: neither a rules file nor an error."""
    with suppress(ModelmakeError, OSError), open(os.devnull, "w") as nowhere, terminal.stdout_reserved():
        os.dup2(nowhere.fileno(), 1)
        os.dup2(nowhere.fileno(), 2)
        yield


def _targets(context: click.Context) -> Targets:
    return Workspace(Path(context.find_root().params.get("folder") or ".")).targets


def _names(context: click.Context, _: click.Parameter, start: str) -> list[str]:
    with _quietly():
        return [name for name in _spellings(_targets(context), start) if name.startswith(start)]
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


def _tags(context: click.Context, _: click.Parameter, start: str) -> list[str]:
    with _quietly():
        targets = _targets(context)
        targets.load_all(Selection())
        return sorted(tag for tag in targets.tags() if tag.startswith(start))
    return []


_tag_option = click.option(
    "--tag",
    "tags",
    multiple=True,
    metavar="NAME",
    shell_complete=_tags,
    help="Take only the targets with this tag, or with any of several.",
)
_exclude_option = click.option(
    "--exclude",
    "excluded",
    multiple=True,
    metavar="GLOB",
    shell_complete=_names,
    help="Leave out the targets that match. It may be repeated.",
)


def selection_options(command: Callable[..., T]) -> Callable[..., T]:
    """Give a command `--tag` and `--exclude`. They reach it in `targets`, a `Selection`."""

    @wraps(command)
    def selecting(
        *arguments: Any,
        tags: tuple[str, ...],
        excluded: tuple[str, ...],
        targets: tuple[str, ...] = (),
        **keywords: Any,
    ) -> T:
        return command(*arguments, targets=Selection(targets, tags, excluded), **keywords)

    return _tag_option(_exclude_option(selecting))


def targets_argument(command: Callable[..., T]) -> Callable[..., T]:
    """Give a command any number of names or globs, with `selection_options`."""
    argument = click.argument("targets", nargs=-1, metavar="[TARGET|GLOB]...", shell_complete=_names)
    return argument(selection_options(command))


target_argument = click.argument("target", shell_complete=_names)
artifact_argument = click.argument("target", metavar="TARGET|FILE", shell_complete=_names_or_files)
artifacts_argument = click.argument(
    "targets", nargs=-1, metavar="TARGET|FILE...", shell_complete=_names_or_files
)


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
