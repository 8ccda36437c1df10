"""`build()` and `load()`: modelmake from Python."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

from modelmake.core.base.errors import UsageError
from modelmake.core.graph.results import BuildResult
from modelmake.core.settings.options import LEVELS, BuildOptions, Level
from modelmake.rules.inputs.download import is_remote
from modelmake.workspace.artifacts import find_artifact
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
