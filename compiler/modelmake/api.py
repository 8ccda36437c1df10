"""`build()` and `load()`: modelmake from Python."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

from modelmake.core.base.errors import ModelmakeError, UsageError
from modelmake.core.graph.results import BuildResult, TargetResult
from modelmake.core.settings.options import LEVELS, BuildOptions, Level
from modelmake.rules.base.rule import is_location
from modelmake.rules.inputs.download import is_remote
from modelmake.workspace.projects import project_of
from modelmake.workspace.run_build import run_build
from modelmake.workspace.selection import Selection
from modelmake.workspace.workspace import Workspace

if TYPE_CHECKING:
    from modelmake.runtime import Model


def build(
    targets: str | Sequence[str] | None = None,
    workspace: str | os.PathLike[str] | None = None,
    *,
    tags: str | Sequence[str] | None = None,
    exclude: str | Sequence[str] | None = None,
    verify: Level = "full",
    require_verified: bool = False,
    force: bool = False,
    keep_going: bool = False,
    dry_run: bool = False,
    jobs: int | None = None,
    locked: bool = False,
    offline: bool = False,
    require_remote: bool = False,
    cluster: str | None = None,
) -> BuildResult:
    """Build targets, given by name or glob, as `compile build` does. By default it builds all.

    `workspace` is any folder inside the workspace, by default the current one; in a member project, that
    project's targets are meant. `tags` and `exclude` narrow them, as `--tag` and `--exclude` do.
    A target that fails is reported in the result. A bad declaration or an unknown name raises
    `UsageError`.
    """
    if verify not in LEVELS:
        raise UsageError(f'verify must be "full", "quick" or "off", not {verify!r}.')
    loaded = Workspace(Path(workspace or "."), locked=locked, offline=offline)
    nodes = loaded.targets.select(Selection(_listed(targets), _listed(tags), _listed(exclude)))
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
    with loaded.build(nodes, options) as started:
        return run_build(started)


def _listed(names: str | Sequence[str] | None) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names or ())


def states(workspace: Workspace, selection: Selection | Sequence[str]) -> dict[str, TargetResult]:
    """Whether each target's output is "fresh" or "stale", at whatever level it was verified."""
    from modelmake.core.queries.dry_run import dry_run

    nodes = workspace.targets.select(selection)
    with workspace.build(nodes, BuildOptions(verify="off", dry_run=True), remote=False) as started:
        started.skip_fresh()
        plans = dry_run(started, after_fault=True)
    return {node.name: plans[node.name].result for node in nodes}


def artifact_path(
    target_or_path: str | os.PathLike[str], workspace: str | os.PathLike[str] | None = None
) -> Path:
    """The model file or folder that a path names, or a target's if that is up to date."""
    return find_artifact(target_or_path, Path(workspace or "."))[0]


def find_artifact(target_or_path: str | os.PathLike[str], start: Path) -> tuple[Path, list[Path]]:
    """The artifact, and the plugins that its rule names."""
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
    """The name of a member project's target has a "/", as a path has."""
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


def load(
    target_or_path: str | os.PathLike[str],
    workspace: str | os.PathLike[str] | None = None,
    *,
    providers: Sequence[Any] | None = None,
    session_options: Any = None,
    plugins: Sequence[str | os.PathLike[str]] = (),
) -> "Model":
    """Load an artifact as a callable model, from its path or URL (`hf://` too), or by its target's name.

    Given a name, it refuses an output that is out of date, and `plugins` are by default those of its rule.
    """
    from modelmake.runtime import load_model

    if is_remote(target_or_path):
        from weakref import finalize

        from modelmake.workspace.fetch import local_file

        with ExitStack() as stack:
            path = stack.enter_context(local_file(target_or_path))
            model = load_model(path, providers=providers, session_options=session_options, plugins=plugins)
            # The copy lasts as long as the model, since a change of provider reads it again.
            finalize(model, stack.pop_all().close)
        return model
    path, declared = find_artifact(target_or_path, Path(workspace or "."))
    is_target = path != Path(target_or_path)
    return load_model(
        path,
        providers=providers,
        session_options=session_options,
        plugins=plugins or declared,
        with_parts=is_target,
    )
