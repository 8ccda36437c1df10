"""The keyword `libraries`: shared libraries of ONNX Runtime custom operators, which follow a model."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from modelmake.core.graph.action import File
from modelmake.rules.base.keyword_checker import as_list
from modelmake.rules.base.models import Inherited, Library
from modelmake.rules.base.rule import Artifact, Data, Rule, TargetFile
from modelmake.rules.inputs.data import data_input, data_label
from modelmake.rules.inputs.download import is_remote


def checked_libraries(rule: Rule, libraries: Data | Sequence[Data]) -> list[Data]:
    files: list[Data] = as_list(libraries)
    for file in files:
        if is_remote(file):
            raise rule.error("libraries are run as code, so they must be local files, or files of a target.")
        data_label(rule, "libraries", file)
    return files


def with_libraries(rule: Rule, inherited: Inherited, files: Sequence[Data]) -> Inherited:
    """Add `files` to the libraries of a model, and to those of the rule's stages. Call it from `plan`."""
    added = [data_input(rule, "libraries", file) for file in files]
    rule.libraries |= dict.fromkeys(added)
    return replace(inherited, libraries=tuple(dict.fromkeys([*inherited.libraries, *added])))


def plugin_inputs(rule: Rule, artifact: Artifact) -> list[Path]:
    """The plugins of an artifact, as a stage that loads it takes them. Call it from `plan`."""
    files = (File(p) if isinstance(p, str) else data_input(rule, "plugins", p) for p in artifact.plugins)
    return [file.arg for file in files]


def library_locations(rule: Rule, libraries: Iterable[Library]) -> tuple[str | TargetFile, ...]:
    """The libraries as `Artifact.plugins`, by which `modelmake.load` finds them."""
    targets = rule.scope.registry.declared
    return tuple(
        file.path if isinstance(file, File) else TargetFile(targets[file.output.action.target], file.member)
        for file in libraries
    )
