"""Turns a target's own model, and any way to name a baseline, into a model that can be measured."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import field, replace
from pathlib import Path
from typing import Any

from modelmake.core.base.frozen import frozen
from modelmake.core.graph.action import File, Machine, Output, actions_for, optional_arg
from modelmake.rules.base import preload
from modelmake.rules.base.rule import (
    Artifact,
    Rule,
    Source,
    Target,
    TargetFile,
    TargetPart,
    is_location,
    is_target,
)
from modelmake.rules.inputs.data import data_input
from modelmake.rules.inputs.download import file_name, is_remote
from modelmake.rules.inputs.libraries import plugin_inputs
from modelmake.rules.inputs.onnx_source import KERAS_SUFFIXES, onnx_source, source_label
from modelmake.rules.inputs.samples import inherited_options, pretrained_files
from modelmake.stage_args.engines import TensorRtArgs
from modelmake.stage_args.measure import NAME_KEYS, NATIVE_SUFFIXES, FileModel, MeasuredModel, StoredModel
from modelmake.stage_args.samples import PROCESSORS, VOCABULARIES

_CHECKPOINTS = (".pt", ".pth", ".pt2", ".ckpt", ".bin", ".safetensors", *KERAS_SUFFIXES)
_PREPROCESSORS = (PROCESSORS, *VOCABULARIES)
_COMPANIONS = (
    "config.json",
    "generation_config.json",
    "tokenizer_config.json",
    "*_tokens*.json",
    "merges.txt",
    *_PREPROCESSORS,
)


@frozen
class Side:
    """One of the two models that a gate sets side by side."""

    name: str
    model: MeasuredModel
    files: Output | None = None
    """Its files, if they are in the store."""
    preload: tuple[str, ...] = preload.ONNX
    names: Mapping[str, str] = field(default_factory=dict)
    """The entries of its rules' `metadata` that may name its classes."""
    options: Mapping[str, Any] = field(default_factory=dict)
    """The keywords of its rules that say how to prepare texts and images."""
    has_companions: bool = False
    """Whether it has a config, a tokenizer or a processor of its own."""


def side_of(rule: Rule, owner: Rule, artifact: Artifact) -> Side:
    """The model of the rule `owner`. Every rule describes it alike, so that its figures are shared."""
    last_two = (artifact.files.action, *artifact.files.action.upstream)
    model = StoredModel(
        files=artifact.files.arg,
        graph=artifact.onnx.graph.arg if artifact.onnx else None,
        plugins=plugin_inputs(rule, artifact),
        gpu=Machine("gpu").arg if any(isinstance(action.args, TensorRtArgs) for action in last_two) else None,
    )
    # ExecuTorch's runtime imports torch, as its check has just done.
    check = artifact.checks.get("full")
    modules = check.action.preload if check and "executorch.exir" in check.action.preload else preload.ONNX
    metadata = artifact.onnx.inherited.metadata if artifact.onnx else {}
    names = {key: metadata[key] for key in NAME_KEYS if key in metadata}
    has_companions = pretrained_files(artifact.files) is not None
    return Side(owner.name, model, artifact.files, modules, names, inherited_options(owner), has_companions)


def named_baseline(rule: Rule, baseline: Source, own: Side, *, checked: bool = True) -> Side:
    """The model that `baseline` names. Call it from `plan`."""
    if isinstance(baseline, str) and not is_location(baseline) and not rule.named(baseline):
        is_path = baseline.lower().endswith((*NATIVE_SUFFIXES, *_CHECKPOINTS)) or _local(rule, baseline)
        baseline = f"./{baseline}" if is_path else baseline
    name = source_label(rule, baseline)
    if is_target(baseline):
        if rule.named(baseline) is rule:
            return own
        artifact = rule.scope.registry.artifact(baseline, rule, checked=checked)
        if artifact.is_model and (owner := rule.named(baseline)):
            return side_of(rule, owner, artifact)
    elif not isinstance(baseline, Target | TargetPart):
        if file_name(name).lower().endswith(_CHECKPOINTS):
            raise rule.error(
                f"the baseline {name} is no file that modelmake.load runs.\n"
                "Declare a target that converts it, and give that as the baseline."
            )
        path = _local(rule, baseline)
        if file_name(name).lower().endswith(NATIVE_SUFFIXES) or (path and path.is_dir()):
            side = Side(name, FileModel(path=data_input(rule, "baseline", baseline).arg))
            return _with_companions(rule, side, baseline, own)
    model = onnx_source(rule, baseline)
    # An earlier version of an ONNX model needs the same custom operators.
    plugins = own.model.plugins if isinstance(own.model, StoredModel) and own.model.graph else []
    stored = StoredModel(files=model.linked.arg, graph=model.graph.arg, plugins=plugins)
    return _with_companions(rule, Side(name, stored, model.linked), baseline, own)


def _with_companions(rule: Rule, side: Side, baseline: Source, own: Side) -> Side:
    """Give a model file the config and the tokenizer that lie beside it, or else those of the target.

    With the target's, a fault in them would lower both figures alike.
    """
    if path := _local(rule, baseline):
        folder = path if path.is_dir() else path.parent
        folder = folder.parent if folder.name == "onnx" and not (folder / "config.json").exists() else folder
        found = sorted({file for pattern in _COMPANIONS for file in folder.glob(pattern) if file.is_file()})
        if found:
            beside = [File(rule.path("baseline", file)).arg for file in found]
            can_prepare = any(file.match(pattern) for file in found for pattern in _PREPROCESSORS)
            options = {"preprocessor": None} if can_prepare else {}
            return replace(
                side, model=side.model.replace(beside=beside), options=options, has_companions=True
            )
    maker = baseline.target if isinstance(baseline, TargetFile | TargetPart) else None
    theirs = pretrained_files(rule.artifact(maker).files) if maker else None
    companions = theirs or (pretrained_files(own.files) if own.files else None)
    model = side.model.replace(companions=optional_arg(companions))
    return replace(side, model=model, has_companions=theirs is not None)


def _local(rule: Rule, location: Source) -> Path | None:
    """The file or the folder of the project that a location names, if it exists."""
    if not isinstance(location, str | os.PathLike) or is_remote(location):
        return None
    path = rule.scope.root / rule.path("baseline", location)
    return path if path.exists() else None


def default_baseline(rule: Rule, own: Side) -> Side:
    """The target's source: a target or a file if it is one, and otherwise as its check calls it."""
    source = rule.source
    is_file = isinstance(source, str | os.PathLike | TargetFile) and not is_target(source)
    is_framework = is_file and rule.kind == "tflite" and ".onnx" not in source_label(rule, source).lower()
    if source is not None and not is_framework:
        # A converter that starts from PyTorch does not wait for the check of the ONNX export.
        return named_baseline(rule, source, own, checked=False)
    assert rule.reference
    companions = optional_arg(pretrained_files(own.files) if own.files else None)
    model = rule.reference.model.replace(companions=companions)
    return replace(own, name="its source", model=model, files=None, preload=rule.reference.preload)


def source_files(rule: Rule, own: Side) -> Sequence[Output]:
    """The files whose size is that of the target's source. There are none if that is not known."""
    if files := default_baseline(rule, own).files:
        return [files]
    assert own.files
    if rule.reference and (parts := getattr(rule.reference.model.reference, "parts", None)):
        return list(parts)
    upstream = actions_for([own.files])
    return [
        action["tensors"] for action in upstream if action.kind == "checkpoint" and action.target == rule.name
    ][:1]


def source_file_size(rule: Rule) -> int:
    """The size of a source that is a file or a folder of the project, and otherwise 0."""
    path = _local(rule, rule.source) if rule.source and not rule.source_rule else None
    files = [] if path is None else path.rglob("*") if path.is_dir() else [path]
    return sum(file.stat().st_size for file in files if file.is_file())
