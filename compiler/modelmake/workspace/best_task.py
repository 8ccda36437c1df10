"""Finds the best `task=` for a transformers model, with no project and without its weights."""

from collections.abc import Mapping
from pathlib import Path

from modelmake.core.base.errors import ModelmakeError
from modelmake.core.graph.action import File, Label
from modelmake.core.graph.events import Listener
from modelmake.core.settings.options import BuildOptions
from modelmake.core.store.bundle import Bundle
from modelmake.rules.base import preload
from modelmake.rules.base.rule import Artifact, Rule, RuleOptions, Target
from modelmake.rules.inputs.adapter import base_of
from modelmake.rules.inputs.download import hub_model, is_remote
from modelmake.stage_args.export import BestTaskArgs
from modelmake.workspace.run_build import run_build
from modelmake.workspace.standalone import standalone_build

_READ = ("adapter_config.json", "config.json", "config_sentence_transformers.json", "modules.json")


def best_task(root: Path, model: str) -> str | None:
    """The task that keeps the head and the cache of a repository on the hub, or of a folder under `root`.

    It is None if the default keeps them. A model that cannot be read raises `ModelmakeError`.
    """

    def init() -> Target:
        rule = Rule(init, "model", {}, RuleOptions)

        def plan() -> Artifact:
            base = None if is_remote(model) else base_of(rule, root / model)
            folders = [_files(rule, location) for location in (model, base) if location]
            args = BestTaskArgs(folders=folders, label=Label(model).arg)
            return Artifact(rule.action("architecture", args, preload=preload.NUMPY)["task"])

        rule.require("hf", "transformers")
        return rule.declare(plan)

    with standalone_build(root, init, BuildOptions("off"), Listener(), keeps_logs=False) as build:
        result = run_build(build)
        if not result.ok:
            error = result.error or result.targets["model"].error or ""
            raise ModelmakeError(error.removeprefix('init "model" (command line): '))
        return (build.outputs.folder("model") / "task").read_text() or None


def _files(rule: Rule, location: str) -> Bundle | Mapping[str, Path]:
    if is_remote(location):
        return hub_model(rule, location, with_weights=False).arg
    folder = rule.path("model", location)
    return {
        name: File(f"{folder}/{name}").arg for name in _READ if (rule.scope.root / folder / name).is_file()
    }
