"""`compile build`."""

import sys
from contextlib import ExitStack
from pathlib import Path

import click

from modelmake.api import carry_out
from modelmake.cli import terminal
from modelmake.cli.display import Display, Lines
from modelmake.core.build import Options
from modelmake.core.goal import LEVELS, Level
from modelmake.workspace.workspace import Workspace

verify_option = click.option(
    "--verify",
    type=click.Choice(LEVELS),
    default="full",
    show_default=True,
    help="full compares each model with its source; quick checks the graph and runs it once.",
)


@click.command("build", epilog="Example: compile build 'resnet*' --verify quick")
@click.argument("targets", nargs=-1, metavar="[TARGET|GLOB]...")
@click.option(
    "-j", "--jobs", type=click.IntRange(min=1), metavar="N", help="Stages at once. [default: processors]"
)
@click.option(
    "-k", "--keep-going", is_flag=True, help="After a failure, build all that does not depend on it."
)
@click.option("--force", is_flag=True, help="Rerun the actions of the targets named.")
@click.option("--dry-run", is_flag=True, help="Say what would run, and run nothing.")
@verify_option
@click.option("--require-verified", is_flag=True, help="Fail any model that was left unchecked.")
@terminal.json_option
@click.option("-v", "--verbose", is_flag=True, help="Show whole tracebacks.")
@click.pass_obj
def command(
    folder: Path,
    targets: tuple[str, ...],
    jobs: int | None,
    keep_going: bool,
    force: bool,
    dry_run: bool,
    verify: Level,
    require_verified: bool,
    as_json: bool,
    verbose: bool,
) -> int:
    """Build targets, by default all of them."""
    options = Options(verify, require_verified, force, keep_going, dry_run, jobs)
    with terminal.stdout_reserved():
        workspace = Workspace(folder)
        goals = workspace.targets.select(targets)
    with ExitStack() as stack:
        display = stack.enter_context(_display(as_json, verbose))
        build = stack.enter_context(workspace.build(goals, options, display))
        try:
            result, status = carry_out(build), 1
        except KeyboardInterrupt:
            result, status = build.result("interrupted"), 130
    display.conclude(result)
    if as_json:
        terminal.document(result.to_json())
    return 0 if result.ok else status


def _display(as_json: bool, verbose: bool) -> Display:
    if as_json:
        return Display(verbose)
    if not sys.stdout.isatty():
        return Lines(verbose)
    from modelmake.cli.live import Live

    return Live(verbose)
