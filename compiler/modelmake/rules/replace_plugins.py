"""The rule that replaces subgraphs with plugin nodes, by Polygraphy's patterns and configs."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeAlias, Unpack

from modelmake.core.graph.action import Action, Consulted, Label, Memory
from modelmake.rules.actions.onnx_artifact import onnx_artifact
from modelmake.rules.actions.verify import Checker, Reference
from modelmake.rules.base import preload
from modelmake.rules.base.keyword_checker import as_list
from modelmake.rules.base.models import OnnxModel
from modelmake.rules.base.rule import Artifact, Data, Rule, RuleOptions, Source, Target
from modelmake.rules.inputs.data import data_input, data_label
from modelmake.rules.inputs.onnx_source import onnx_source, source_label
from modelmake.rules.keywords.options import OnnxOptions

Folder: TypeAlias = str | os.PathLike[str]
PluginNames: TypeAlias = str | Sequence[str] | None


def replace_plugins(
    name: str,
    source: Source,
    *,
    plugin_dir: Folder | None = None,
    config: Data | None = None,
    include: PluginNames = None,
    exclude: PluginNames = None,
    allow_no_match: bool = False,
    libraries: Data | Sequence[Data] = (),
    **options: Unpack[OnnxOptions],
) -> Target:
    """Replace subgraphs of an ONNX model with plugin nodes. The `config.yaml` used is written beside it.

    Args:
        name: The target's name.
        source: A target, a target's name, or the location of an ONNX file.
        plugin_dir: A folder in Polygraphy's layout, with a `<plugin>/pattern.py` for each plugin.
        config: A `config.yaml` that lists the instances to replace. By default the patterns find them.
        include: The only plugins to use.
        exclude: Plugins to leave out.
        allow_no_match: Build the target even if nothing is replaced.
        libraries: Shared libraries of ONNX Runtime custom operators, whose kernels verification runs.
    """
    rule = Rule(replace_plugins, name, options, OnnxOptions)
    surgery = _surgery(rule, source, plugin_dir, config, include, exclude, allow_no_match)
    library_files = as_list(libraries)
    for library in library_files:
        data_label(rule, "libraries", library)

    def plan() -> Artifact:
        model, action = surgery()
        kernels = [data_input(rule, "libraries", library) for library in library_files]
        plugins = {
            "source": model.graph,
            "record": action["record"],
            "weights": [table.as_input() for table in model.weights],
            "libraries": kernels,
        }
        artifact = onnx_artifact(
            rule,
            action["graph"],
            model.weights,
            Reference("verify.reference:ModelReference", {"model": model.linked, "libraries": kernels}),
            samples=model.samples,
            metadata=model.metadata,
            extras=action["config"],
            checker=Checker("plugins.verify:run_full", "plugins.verify:run_quick", {"plugins": plugins}),
        )
        assert artifact.onnx
        return replace(artifact, onnx=replace(artifact.onnx, without_plugins=model.without_plugins or model))

    return rule.declare(plan)


def match_plugins(
    name: str,
    source: Source,
    *,
    plugin_dir: Folder,
    include: PluginNames,
    exclude: PluginNames,
    allow_no_match: bool,
) -> Target:
    """The `config.yaml` alone, for `compile plugin list` and `match`."""
    rule = Rule(match_plugins, name, {}, RuleOptions)
    surgery = _surgery(rule, source, plugin_dir, None, include, exclude, allow_no_match, for_config=True)
    return rule.declare(lambda: Artifact(surgery()[1]["config"]))


def _surgery(
    rule: Rule,
    source: Source,
    plugin_dir: Folder | None,
    config: Data | None,
    include: PluginNames,
    exclude: PluginNames,
    allow_no_match: bool,
    *,
    for_config: bool = False,
) -> Callable[[], tuple[OnnxModel, Action]]:
    """Check the arguments. What is returned declares the action, from `plan`."""
    source_label(rule, source)
    if plugin_dir is None and config is None:
        raise rule.error("it needs plugin_dir, the folder that holds <plugin>/pattern.py, or a config.")
    args: dict[str, Any] = {
        "plugin_dir": None if plugin_dir is None else rule.script("plugin_dir", plugin_dir),
        "include": _names(rule, "include", include),
        "exclude": _names(rule, "exclude", exclude) or [],
        "allow_no_match": rule.flag("allow_no_match", allow_no_match),
        "for_config": for_config,
    }
    if config is not None:
        args["config_label"] = Label(data_label(rule, "config", config))

    def declare() -> tuple[OnnxModel, Action]:
        model = onnx_source(rule, source)
        inputs = {
            "graph": model.graph,
            "weights": [
                {"slots": Consulted(table.slots), "tensors": table.tensors and Consulted(table.tensors)}
                for table in model.weights
            ],
            "config": None if config is None else data_input(rule, "config", config),
        }
        return model, rule.action(
            "plugins", "plugins.replace:run", args | inputs, preload=preload.ONNX, memory=Memory(200 << 20)
        )

    return declare


def _names(rule: Rule, keyword: str, names: PluginNames) -> list[str] | None:
    listed = [names] if isinstance(names, str) else names
    if listed is None:
        return None
    if not isinstance(listed, list | tuple | set) or not all(isinstance(name, str) for name in listed):
        raise rule.error(f"{keyword} must be a list of the names of plugins, not {names!r}.")
    return sorted(set(listed))
