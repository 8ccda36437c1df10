"""The `compile` command. Each subcommand is a module here, imported only when it is used."""

import gc
import importlib
import sys
from pathlib import Path
from typing import NoReturn

import click

from modelmake.cli import terminal
from modelmake.cli.interrupts import interruptible
from modelmake.core.base.errors import ModelmakeError, UsageError, suggest
from modelmake.core.base.version import __version__
from modelmake.core.graph.results import BuildResult

COMMANDS = (
    "build",
    "watch",
    "explain",
    "list",
    "graph",
    "affected",
    "show",
    "compare",
    "run",
    "log",
    "report",
    "plugin",
    "export",
    "setup",
    "clean",
    "cache",
    "update",
    "init",
    "doctor",
    "completion",
)


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*COMMANDS]  # Here, `list` is the command's module once that has been imported.

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            if ctx.resilient_parsing:
                return None
            ctx.fail(f'There is no command "{cmd_name}".{suggest(cmd_name, COMMANDS)}')
        command: click.Command = importlib.import_module(f"modelmake.cli.{cmd_name}").command
        return command


@click.group(
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="Example: compile init model.onnx && compile build",
)
@click.option(
    "-C",
    "folder",
    default=".",
    metavar="DIR",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Run as if started in DIR.",
)
@click.version_option(__version__, prog_name="modelmake")
@click.pass_context
def program(context: click.Context, folder: Path) -> None:
    """Build ML model artifacts from rules: only what changed, and verified."""
    context.obj = folder


def main() -> NoReturn:
    # Nearly all that a build makes lives to its end, so looking for garbage among it is time lost.
    gc.set_threshold(1_000_000)
    terminal.open_closed_streams()
    status = exit_status(sys.argv[1:])
    gc.freeze()
    sys.exit(status)


def exit_status(arguments: list[str]) -> int:
    """The status that a command line ends with. Its errors are printed, not raised."""
    try:
        with interruptible():
            return int(program.main(arguments, standalone_mode=False) or 0)
    except click.ClickException as error:
        error.show()
        message, status = error.format_message(), error.exit_code
    except ModelmakeError as error:
        message, status = str(error), 2 if isinstance(error, UsageError) else 1
        terminal.error(message)
        if error.__cause__ and {"-v", "--verbose"} & set(arguments):
            from traceback import format_exception

            terminal.note("".join(format_exception(error.__cause__)))
    except OSError as error:
        from modelmake.core.worker.error_messages import describe

        message, status = describe(error, Path.cwd()), 1
        terminal.error(message)
    except (click.Abort, KeyboardInterrupt):
        message, status = "interrupted", 130
        terminal.error(message)
    if "--json" in arguments:
        terminal.document(BuildResult(error=message).to_json())
    return status
