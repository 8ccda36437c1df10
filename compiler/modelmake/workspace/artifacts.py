"""Whether a target's artifact is up to date, and where it is."""

import os
from collections.abc import Sequence
from pathlib import Path

from modelmake.core.base.errors import ModelmakeError, UsageError
from modelmake.core.graph.results import TargetResult
from modelmake.core.settings.options import BuildOptions
from modelmake.rules.base.rule import is_location
from modelmake.workspace.projects import project_of
from modelmake.workspace.selection import Selection
from modelmake.workspace.workspace import Workspace


def states(workspace: Workspace, selection: Selection | Sequence[str]) -> dict[str, TargetResult]:
    """Whether each target's output is "fresh" or "stale", at whatever level it was verified."""
    from modelmake.core.queries.dry_run import dry_run

    nodes = workspace.targets.select(selection)
    with workspace.build(nodes, BuildOptions(verify="off", dry_run=True), remote=False) as started:
        started.skip_fresh()
        plans = dry_run(started, after_fault=True)
    return {node.name: plans[node.name].result for node in nodes}


def find_artifact(target_or_path: str | os.PathLike[str], start: Path) -> tuple[Path, list[Path]]:
    """The model file or folder that a path names, or a target's if that is up to date, with its plugins."""
    if not isinstance(target_or_path, str) or not names_target(target_or_path, start):
        return Path(target_or_path), []
    loaded = Workspace(start)
    name = loaded.node(target_or_path).name
    state = states(loaded, [f"//{name}"])[name]
    if state.path is None:
        built = (loaded.context.build_folder / name).exists()
        if failure := next((gate["summary"] for gate in state.gates if gate["status"] == "failed"), None):
            last_good = os.path.relpath(loaded.context.build_folder / name)
            remedy = (
                f"Its last good artifact is in {last_good}. Name that folder."
                if built
                else "Correct the model."
            )
            raise ModelmakeError(f'"{name}" fails a gate: {failure}.\n{remedy}')
        problem = f"is out of date: {state.reason}" if built else "has not been built"
        raise ModelmakeError(f'"{name}" {problem}.\nRun `compile build {name}`.')
    folder = loaded.context.build_folder
    return state.path, [
        loaded.root / plugin if isinstance(plugin, str) else folder / plugin.target.name / plugin.name
        for plugin in loaded.targets.artifacts[name].plugins
    ]


def names_target(text: str, start: Path) -> bool:
    """Whether a text names a target and not a file. In a member project, a target's name has a "/" too."""
    if not is_location(text):
        return True
    if is_location(os.path.basename(text)) or project_of(text) == ".":
        return False
    try:
        targets = Workspace(start).targets
    except UsageError:
        return False
    return text in targets.load(project_of(text)) or (
        project_of(text) in targets.projects.all and not os.path.exists(text)
    )
