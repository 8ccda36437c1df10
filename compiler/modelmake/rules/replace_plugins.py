"""The rule that replaces subgraphs with plugin nodes, by Polygraphy's patterns and configs."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeAlias, Unpack

from modelmake.core.graph.action import Action, Consulted, Label, Memory, Output, optional_arg
from modelmake.rules.actions.link import weight_tables
from modelmake.rules.actions.onnx_artifact import onnx_artifact
from modelmake.rules.actions.verify import model_reference
from modelmake.rules.base import preload
from modelmake.rules.base.keyword_checker import as_list, as_unordered_list
from modelmake.rules.base.models import OnnxModel, Weights
from modelmake.rules.base.rule import Artifact, Data, Rule, RuleOptions, Source, Target
from modelmake.rules.inputs.data import data_input, data_label
from modelmake.rules.inputs.download import is_remote
from modelmake.rules.inputs.libraries import with_libraries
from modelmake.rules.inputs.onnx_source import onnx_source, source_label
from modelmake.rules.keywords.options import OnnxOptions
from modelmake.stage_args.onnx import WeightTable
from modelmake.stage_args.plugins import CONFIG_FILE, PluginsUnderTest, ReplacePluginsArgs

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
    replacement = _replacement(rule, source, plugin_dir, config, include, exclude, allow_no_match)
    library_files = as_list(libraries)
    for library in library_files:
        data_label(rule, "libraries", library)

    def plan() -> Artifact:
        model, action = replacement()
        kernels = [data_input(rule, "libraries", library).arg for library in library_files]
        # `modelmake.load` has no path to a download, so only the others follow the model.
        local = [library for library in library_files if not is_remote(library)]
        inherited = with_libraries(rule, model.inherited, local)

        def under_test(linked: Output) -> PluginsUnderTest:
            return PluginsUnderTest(
                model=linked.arg,
                graph=action["graph"].arg,
                source=model.graph.arg,
                record=action["record"].arg,
                weights=weight_tables(model.weights),
                libraries=kernels,
            )

        return onnx_artifact(
            rule,
            action["graph"],
            model.weights,
            model_reference(model, kernels),
            inherited=replace(inherited, without_plugins=model.runnable),
            extras=action["config"],
            under_test=under_test,
        )

    return rule.declare(plan, source=source)


def match_plugins(
    name: str,
    source: Source,
    *,
    plugin_dir: Folder,
    include: PluginNames,
    exclude: PluginNames,
    allow_no_match: bool,
) -> Target:
    """A target that makes only the `config.yaml`, for `compile plugin list` and `match`."""
    rule = Rule(match_plugins, name, {}, RuleOptions)
    replacement = _replacement(
        rule, source, plugin_dir, None, include, exclude, allow_no_match, for_config=True
    )
    return rule.declare(lambda: Artifact(replacement()[1]["config"]))


def _replacement(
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
    """Check the keywords, and return a function that declares the action. Call that from `plan`."""
    source_label(rule, source)
    if plugin_dir is None and config is None:
        raise rule.error("it needs plugin_dir, the folder that holds <plugin>/pattern.py, or a config.")
    patterns = None if plugin_dir is None else rule.script("plugin_dir", plugin_dir)
    included, excluded = _names(rule, "include", include), _names(rule, "exclude", exclude) or []
    allow_no_match = rule.flag("allow_no_match", allow_no_match)
    config_label = CONFIG_FILE if config is None else data_label(rule, "config", config)

    def declare() -> tuple[OnnxModel, Action]:
        model = onnx_source(rule, source)
        args = ReplacePluginsArgs(
            graph=model.graph.arg,
            weights=[_consulted(table) for table in model.weights],
            plugin_dir=optional_arg(patterns),
            config=None if config is None else data_input(rule, "config", config).arg,
            config_label=Label(config_label).arg,
            include=included,
            exclude=excluded,
            allow_no_match=allow_no_match,
            for_config=for_config,
        )
        return model, rule.action("plugins", args, preload=preload.ONNX, memory=Memory(200 << 20))

    return declare


def _consulted(table: Weights) -> WeightTable:
    tensors = Consulted(table.tensors).arg if table.tensors else None
    return WeightTable(slots=Consulted(table.slots).arg, tensors=tensors)


def _names(rule: Rule, keyword: str, names: PluginNames) -> list[str] | None:
    if names is None:
        return None
    listed = as_unordered_list(names)
    if not all(isinstance(name, str) for name in listed):
        raise rule.error(f"{keyword} must be a list of the names of plugins, not {names!r}.")
    return sorted(set(listed))
