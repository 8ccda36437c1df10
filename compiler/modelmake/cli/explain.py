"""`compile explain`."""

from pathlib import Path

import click

from modelmake.cli import terminal
from modelmake.cli.build import verify_option
from modelmake.cli.completion import targets_argument
from modelmake.core.graph.results import BuildResult
from modelmake.core.queries.dry_run import Forecast, Prospect, forecast
from modelmake.core.settings.options import BuildOptions, Level
from modelmake.workspace.workspace import Workspace

_MOST_CAUSES = 20


@click.command("explain", epilog="Example: compile explain resnet")
@targets_argument
@verify_option
@terminal.json_option
@click.pass_obj
def command(folder: Path, targets: tuple[str, ...], verify: Level, as_json: bool) -> None:
    """Say what a build would run and why, or why the last one ran."""
    with terminal.stdout_reserved():
        workspace = Workspace(folder)
        goals = workspace.targets.select(targets)
    with workspace.build(goals, BuildOptions(verify, keep_going=True, dry_run=True)) as build:
        build.preflight()
        forecasts = forecast(build, inspect=True)
    if as_json:
        results = {name: outlook.result for name, outlook in forecasts.items()}
        terminal.document(BuildResult(results, workspace=workspace.root).to_json())
        return
    for outlook in forecasts.values():
        _explain(outlook)


def _explain(outlook: Forecast) -> None:
    result = outlook.result
    pending = any(not prospect.cached for prospect in outlook.prospects)
    if result.status == "fresh":
        terminal.say(f"{result.name}: up to date")
    elif pending:
        terminal.say(f"{result.name}: out of date")
    else:
        terminal.say(f"{result.name}: will be restored, with no stage run ({result.reason})")
    width = max((len(prospect.action.kind) for prospect in outlook.prospects), default=0)
    for prospect in outlook.prospects:
        state, causes = _state(prospect, with_history=result.status == "fresh")
        lead = f"  {prospect.action.kind.ljust(width)}  {state}"
        if len(causes) > _MOST_CAUSES:
            causes = [*causes[:_MOST_CAUSES], f"and {len(causes) - _MOST_CAUSES} more"]
        terminal.say(lead + ("\n" + " " * len(lead)).join(causes))


def _state(prospect: Prospect, *, with_history: bool) -> tuple[str, list[str]]:
    if not prospect.cached:
        return ("will run: ", list(prospect.causes)) if prospect.causes else ("may run: ", [prospect.reason])
    return (
        ("cached; last change: ", list(prospect.causes))
        if with_history and prospect.causes
        else ("cached", [])
    )
