"""`compile update`."""

from pathlib import Path

import click

from modelmake.cli import terminal
from modelmake.cli.completion import targets_argument
from modelmake.cli.display import Display
from modelmake.core.graph.action import Pin, actions_for
from modelmake.core.settings.options import BuildOptions
from modelmake.workspace import preflight
from modelmake.workspace.selection import Selection
from modelmake.workspace.workspace import Workspace


@click.command("update", epilog="Example: compile update resnet")
@targets_argument
@click.pass_obj
def command(folder: Path, targets: Selection) -> int:
    """Move the pins in modelmake.lock to what each download is now."""
    with terminal.stdout_reserved():
        workspace = Workspace(folder)
        nodes = workspace.targets.select(targets)
    lock_file, display = workspace.lock_file, Display(verbose=False)
    before = dict(lock_file.pins)
    with workspace.build(nodes, BuildOptions(keep_going=True), display) as build:
        needed = actions_for(build.needs(build.targets))
        downloads = {a: leaf.location for a in needed for leaf in a.leaves.values() if isinstance(leaf, Pin)}
        lock_file.release(downloads.values())
        for action in downloads:
            preflight.check(workspace.targets.nodes[action.target], [], build.lookup.snapshot)
            build.run_action(action)
        build.upload()
        result = build.result()
    failed = any(target.error for target in result.targets.values())
    projects = workspace.targets.projects
    if not targets and not failed and projects.default() == list(projects.all):
        lock_file.keep_only(downloads.values())
    for location in sorted({*downloads.values(), *(before.keys() - lock_file.pins.keys())}):
        old, new = before.get(location), lock_file.pins.get(location)
        change = f"{old or 'not pinned'} → {new or 'no longer used'}" if old != new else "unchanged"
        terminal.say(f"{location}: {change}")
    display.conclude(result)
    return 1 if failed else 0
