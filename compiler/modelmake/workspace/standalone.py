"""Builds one target with no project, for the commands that take their inputs as arguments."""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from modelmake.core.build.build import Build
from modelmake.core.graph.events import Listener
from modelmake.core.inputs.module_paths import Locator, base_path
from modelmake.core.settings.context import Context, store_folder
from modelmake.core.settings.options import BuildOptions
from modelmake.core.settings.remote import remote_settings
from modelmake.rules.base.rule import Artifact, ProjectScope, Rule, RuleOptions, Target, current_scope
from modelmake.workspace.lockfile import LockFile
from modelmake.workspace.projects import Projects
from modelmake.workspace.settings import DEFAULT_IGNORED, store_bound
from modelmake.workspace.targets import Targets


@contextmanager
def standalone_build(
    folder: Path,
    declare: Callable[[], Target],
    options: BuildOptions,
    listener: Listener,
    *,
    keeps_logs: bool = True,
) -> Iterator[Build]:
    """A build of the target that `declare` returns, whose paths are relative to `folder`.

    It uses the store and the remote cache as any other build does. Its outputs and logs are in a temporary
    folder, which stays only if a target failed and `keeps_logs` is set.
    """
    base_path()  # A relative PYTHONPATH is settled now, before stages run in another folder.
    root, targets = folder.resolve(), Targets(Projects(folder))
    token = current_scope.set(ProjectScope(root, ".", targets, Locator(root), origin="command line"))
    try:
        target = declare()
    finally:
        current_scope.reset(token)
    nodes = targets.plan([target.name])
    remote, bound = remote_settings(os.environ), store_bound(root)
    temporary = Path(tempfile.mkdtemp(prefix="modelmake-")).resolve()
    pins = LockFile(temporary, temporary)
    context = Context(
        root, temporary, store_folder(), pins, DEFAULT_IGNORED, remote=remote, store_bound=bound
    )
    build = Build(context, nodes, options, listener)
    try:
        yield build
    finally:
        failed = any(result.error for result in build.result().targets.values())
        build.close()
        if not (failed and keeps_logs):
            shutil.rmtree(temporary)


def saved_as(source: Target, file_name: str) -> Target:
    """An ONNX target under another file name. A model names its data file, so it cannot just be renamed."""
    rule = Rule(saved_as, f"{source.name}-file", {}, RuleOptions)

    def plan() -> Artifact:
        linking = rule.artifact(source).files.action
        args = linking.args.replace(file_name=file_name)
        return Artifact(replace(linking, args=args, target=rule.name)["model"])

    return rule.declare(plan)


def deliver(file: Path, destination: Path) -> None:
    """Move a file out of a standalone build. `destination` never holds a part of it."""
    destination.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=destination.parent, prefix=".modelmake-") as beside:
        Path(shutil.move(file, beside)).replace(destination)
