"""`compile watch`."""

import json
import os
import sys
from contextlib import closing, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

import click

from modelmake.cli import terminal
from modelmake.cli.build import display_for, jobs_option, verbose_option, verify_option
from modelmake.cli.completion import targets_argument
from modelmake.core.base.errors import ModelmakeError
from modelmake.core.graph.results import BuildResult
from modelmake.core.settings.options import BuildOptions, Level
from modelmake.core.worker.error_messages import describe
from modelmake.workspace.selection import Selection
from modelmake.workspace.targets import NoTargetError

if TYPE_CHECKING:
    from modelmake.workspace.watch import Watch


@click.command("watch", epilog="Example: compile watch resnet --verify quick")
@targets_argument
@jobs_option
@verify_option
@click.option("--json", "as_json", is_flag=True, help="Print one line of JSON for each build.")
@verbose_option
@click.pass_obj
def command(
    folder: Path, targets: Selection, jobs: int | None, verify: Level, as_json: bool, verbose: bool
) -> int:
    """Build targets, and again on each change, with warm workers. Ctrl-C ends it."""
    # `compile --help` loads every command, and needs neither watchfiles nor the workers.
    from modelmake.workspace.watch import Watch
    from modelmake.workspace.watched_reads import TOOLCHAIN

    def tell(name: str) -> None:
        terminal.note(f"Waiting for {name}, which is still being written.")

    try:
        with closing(Watch(folder, targets, BuildOptions(verify, keep_going=True, jobs=jobs), tell)) as watch:
            _build(watch, as_json, verbose, fatal=NoTargetError)
            while set(TOOLCHAIN).isdisjoint(watch.wait()):
                _build(watch, as_json, verbose)
    except KeyboardInterrupt:
        return 130
    terminal.note("Starting anew, since the installed packages have changed.")
    return os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])


def _build(watch: "Watch", as_json: bool, verbose: bool, fatal: type[Exception] | tuple[()] = ()) -> None:
    display = display_for(as_json, verbose)
    try:
        with terminal.stdout_reserved() if as_json else nullcontext(), display:
            result = watch.build(display)
        display.conclude(result)
    except fatal:
        raise
    except (ModelmakeError, OSError) as error:
        result = BuildResult(error=describe(error, Path.cwd()))
        terminal.error(result.error or "")
    if as_json:
        terminal.say(json.dumps(result.to_json()))
    else:
        terminal.say("Watching for changes.\n")
