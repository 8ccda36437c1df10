"""`compile explain`."""

from pathlib import Path

import click

from modelmake.cli import terminal
from modelmake.cli.build import verify_option
from modelmake.cli.completion import targets_argument
from modelmake.core.graph.results import BuildResult
from modelmake.core.queries.dry_run import ActionPlan, TargetPlan, dry_run
from modelmake.core.settings.options import BuildOptions, Level
from modelmake.workspace import preflight
from modelmake.workspace.selection import Selection
from modelmake.workspace.workspace import Workspace

_MOST_CAUSES = 20


@click.command("explain", epilog="Example: compile explain resnet")
@targets_argument
@verify_option
@terminal.json_option
@click.pass_obj
def command(folder: Path, targets: Selection, verify: Level, as_json: bool) -> None:
    """Say what a build would run and why, or why the last one ran."""
    with terminal.stdout_reserved():
        workspace = Workspace(folder)
        nodes = workspace.targets.select(targets)
    with workspace.build(nodes, BuildOptions(verify, keep_going=True, dry_run=True)) as build:
        preflight.check_all(build)
        plans = dry_run(build, inspect=True)
    if as_json:
        results = {name: plan.result for name, plan in plans.items()}
        terminal.document(BuildResult(results, workspace=workspace.root).to_json())
        return
    for plan in plans.values():
        _explain(plan)


def _explain(plan: TargetPlan) -> None:
    result = plan.result
    pending = any(not step.cached for step in plan.actions)
    if result.status == "fresh":
        terminal.say(f"{result.name}: up to date")
    elif pending:
        terminal.say(f"{result.name}: out of date")
    elif "fails a gate" in (result.reason or ""):
        terminal.say(f"{result.name}: will not be published, since {result.reason}")
    else:
        terminal.say(f"{result.name}: will be restored, with no stage run ({result.reason})")
    width = max((len(step.action.kind) for step in plan.actions), default=0)
    for step in plan.actions:
        state, causes = _state(step, with_history=result.status == "fresh")
        lead = f"  {step.action.kind.ljust(width)}  {state}"
        if len(causes) > _MOST_CAUSES:
            causes = [*causes[:_MOST_CAUSES], f"and {len(causes) - _MOST_CAUSES} more"]
        terminal.say(lead + ("\n" + " " * len(lead)).join(causes))


def _state(step: ActionPlan, *, with_history: bool) -> tuple[str, list[str]]:
    if not step.cached:
        return ("will run: ", list(step.causes)) if step.causes else ("may run: ", [step.reason])
    return ("cached; last change: ", list(step.causes)) if with_history and step.causes else ("cached", [])
