"""`compile build`."""

import os
import sys
from contextlib import ExitStack
from pathlib import Path

import click

from modelmake.cli import terminal
from modelmake.cli.completion import targets_argument
from modelmake.cli.display import Display, Lines
from modelmake.core.base.errors import ModelmakeError, UsageError
from modelmake.core.base.paths import workspace_path
from modelmake.core.graph.results import BuildResult
from modelmake.core.graph.target import TargetNode
from modelmake.core.settings.options import LEVELS, BuildOptions, Level
from modelmake.workspace.orphans import orphans
from modelmake.workspace.run_build import run_build
from modelmake.workspace.selection import Selection
from modelmake.workspace.workspace import Workspace

_MOST_ORPHANS = 5

jobs_option = click.option(
    "-j", "--jobs", type=click.IntRange(min=1), metavar="N", help="Stages at once. [default: processors]"
)
verbose_option = click.option("-v", "--verbose", is_flag=True, help="Show whole tracebacks.")
verify_option = click.option(
    "--verify",
    type=click.Choice(LEVELS),
    default="full",
    show_default=True,
    help="full compares each model with its source; quick checks the graph and runs it once.",
)


@click.command("build", epilog="Example: compile build 'resnet*' --verify quick")
@targets_argument
@jobs_option
@click.option(
    "-k", "--keep-going", is_flag=True, help="After a failure, build all that does not depend on it."
)
@click.option("--force", is_flag=True, help="Rerun the actions of the targets named.")
@click.option("--dry-run", is_flag=True, help="Say what would run, and run nothing.")
@verify_option
@click.option("--require-verified", is_flag=True, help="Fail any model that was left unchecked.")
@click.option(
    "--affected-since", metavar="REV", help="Build only the targets that the changes since REV affect."
)
@click.option("--locked", is_flag=True, help="Fail rather than change modelmake.lock.")
@click.option("--offline", is_flag=True, help="Use no network: no download, and no remote cache.")
@click.option("--require-remote", is_flag=True, help="Fail if the remote cache cannot be used.")
@click.option("--cluster", metavar="tcp://HOST:PORT", help="Run the stages on this Dask cluster.")
@click.option(
    "--junit", type=click.Path(dir_okay=False, path_type=Path), help="Write the result there as JUnit XML."
)
@terminal.json_option
@verbose_option
@click.pass_obj
def command(
    folder: Path,
    targets: Selection,
    jobs: int | None,
    keep_going: bool,
    force: bool,
    dry_run: bool,
    verify: Level,
    require_verified: bool,
    affected_since: str | None,
    locked: bool,
    offline: bool,
    require_remote: bool,
    cluster: str | None,
    junit: Path | None,
    as_json: bool,
    verbose: bool,
) -> int:
    """Build targets, by default all. In a member project, that project's."""
    options = BuildOptions(
        verify=verify,
        require_verified=require_verified,
        force=force,
        keep_going=keep_going,
        dry_run=dry_run,
        jobs=jobs,
        require_remote=require_remote,
        cluster=cluster,
    )
    junit = junit and folder / junit
    try:
        with terminal.stdout_reserved():
            workspace = Workspace(folder, locked=locked, offline=offline)
            nodes = _select(workspace, targets, affected_since, require_remote)
        with ExitStack() as stack:
            display = stack.enter_context(display_for(as_json, verbose))
            build = stack.enter_context(workspace.build(nodes, options, display))
            try:
                result, status = run_build(build), 1
            except KeyboardInterrupt:
                result, status = build.result("interrupted"), 130
            gone = orphans(workspace.targets, build.outputs)
    except ModelmakeError as error:
        _tell_ci(BuildResult(error=str(error)), junit)
        raise
    display.conclude(result)
    if gone:
        terminal.error(_about_orphans(workspace, gone), "note")
    _tell_ci(result, junit)
    if as_json:
        terminal.document(result.to_json())
    return 0 if result.ok else status


def _select(
    workspace: Workspace, selection: Selection, since: str | None, require_remote: bool
) -> list[TargetNode]:
    if since is None:
        return workspace.targets.select(selection)
    from modelmake.workspace.affected import affected, find_change

    change, display = find_change(workspace, [], since), Display(verbose=False)
    found = affected(workspace, selection, change, display, require_remote=require_remote)
    return workspace.targets.plan(target.name for target in found)


def _about_orphans(workspace: Workspace, names: list[str]) -> str:
    from shlex import join

    folder, shown = workspace.context.build_folder, names[:_MOST_ORPHANS]
    labels = ", ".join(workspace_path(workspace.root, folder / name) for name in shown)
    root = "" if workspace.targets.projects.current == "." else "//"
    if shown == names:
        remedy = join(root + name for name in names)
    else:
        labels += f" and {len(names) - len(shown)} more"
        remedy = "--orphans" if workspace.targets.projects.start == "." else "--orphans '//*'"
    pronoun = "it" if len(names) == 1 else "them"
    return f"no target makes {labels} any more.\n`compile clean {remedy}` removes {pronoun}."


def _tell_ci(result: BuildResult, junit: Path | None) -> None:
    summary = os.environ.get("GITHUB_STEP_SUMMARY")
    if not (junit or summary):
        return
    from modelmake.cli import ci

    try:
        if summary:
            ci.append_summary(result, Path(summary))
    except OSError as error:
        terminal.error(f"cannot write to GITHUB_STEP_SUMMARY, {summary}: {error.strerror}.", "warning")
    try:
        if junit:
            ci.write_junit(result, junit)
    except OSError as error:
        raise UsageError(f"cannot write {junit}: {error.strerror}.\nGive --junit another path.") from None


def display_for(as_json: bool, verbose: bool) -> Display:
    if as_json:
        return Display(verbose)
    if not sys.stdout.isatty():
        return Lines(verbose)
    from modelmake.cli.live import Live

    return Live(verbose)
