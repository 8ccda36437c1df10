"""Turns a target's own model, and any way to name a baseline, into a model that can be measured."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import field

from modelmake.core.base.frozen import frozen
from modelmake.core.graph.action import File, Machine, Output, actions_for, optional_arg
from modelmake.rules.base import preload
from modelmake.rules.base.rule import Artifact, Rule, Source, Target, TargetFile, TargetPart, is_location
from modelmake.rules.inputs.data import data_input
from modelmake.rules.inputs.download import file_name, is_remote
from modelmake.rules.inputs.onnx_source import onnx_source, source_label
from modelmake.rules.inputs.samples import pretrained_files
from modelmake.stage_args.engines import TensorRtArgs
from modelmake.stage_args.measure import NAME_KEYS, NATIVE_SUFFIXES, FileModel, MeasuredModel, StoredModel

_CHECKPOINTS = (".pt", ".pth", ".pt2", ".ckpt", ".bin", ".safetensors", ".keras", ".h5", ".hdf5")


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


def side_of(rule: Rule, name: str, artifact: Artifact) -> Side:
    """A target's model. Every rule describes it alike, so that its figures are shared."""
    plugins = [File(p) if isinstance(p, str) else data_input(rule, "plugins", p) for p in artifact.plugins]
    last_two = (artifact.files.action, *artifact.files.action.upstream)
    model = StoredModel(
        files=artifact.files.arg,
        graph=artifact.onnx.graph.arg if artifact.onnx else None,
        plugins=[plugin.arg for plugin in plugins],
        gpu=Machine("gpu").arg if any(isinstance(action.args, TensorRtArgs) for action in last_two) else None,
    )
    # ExecuTorch's runtime imports torch, as its check has just done.
    check = artifact.checks.get("full")
    modules = check.action.preload if check and "executorch.exir" in check.action.preload else preload.ONNX
    metadata = artifact.onnx.inherited.metadata if artifact.onnx else {}
    return Side(
        name,
        model,
        artifact.files,
        modules,
        names={key: metadata[key] for key in NAME_KEYS if key in metadata},
    )


def named_baseline(rule: Rule, baseline: Source, own: Side, *, checked: bool = True) -> Side:
    """The model that `baseline` names. Call it from `plan`."""
    if isinstance(baseline, str) and baseline.lower().endswith((*NATIVE_SUFFIXES, *_CHECKPOINTS)):
        baseline = baseline if is_location(baseline) else f"./{baseline}"
    name = source_label(rule, baseline)
    if isinstance(baseline, Target) or (isinstance(baseline, str) and not is_location(baseline)):
        if rule.name in (name, rule.scope.prefix + name):
            return own
        artifact = rule.scope.registry.artifact(baseline, rule, checked=checked)
        if artifact.is_model:
            return side_of(rule, name, artifact)
    companions = optional_arg(pretrained_files(own.files) if own.files else None)
    if not isinstance(baseline, Target | TargetPart):
        if file_name(name).lower().endswith(_CHECKPOINTS):
            raise rule.error(
                f"the baseline {name} is no file that modelmake.load runs.\n"
                "Declare a target that converts it, and give that as the baseline."
            )
        if file_name(name).lower().endswith(NATIVE_SUFFIXES) or _is_folder(rule, baseline, name):
            return Side(
                name, FileModel(path=data_input(rule, "baseline", baseline).arg, companions=companions)
            )
    model = onnx_source(rule, baseline)
    # An earlier version of an ONNX model needs the same custom operators.
    plugins = own.model.plugins if isinstance(own.model, StoredModel) and own.model.graph else []
    stored = StoredModel(
        files=model.linked.arg, graph=model.graph.arg, plugins=plugins, companions=companions
    )
    return Side(name, stored, model.linked)


def default_baseline(rule: Rule, own: Side) -> Side:
    """The target's source: a target or a file if it is one, and otherwise as its check calls it."""
    source = rule.source
    is_file = isinstance(source, TargetFile | os.PathLike) or (
        isinstance(source, str) and is_location(source)
    )
    is_framework = is_file and rule.kind == "tflite" and ".onnx" not in source_label(rule, source).lower()
    if source is not None and not is_framework:
        # A converter that starts from PyTorch does not wait for the check of the ONNX export.
        return named_baseline(rule, source, own, checked=False)
    assert rule.reference
    companions = optional_arg(pretrained_files(own.files) if own.files else None)
    model = rule.reference.model.replace(companions=companions)
    return Side("its source", model, preload=rule.reference.preload)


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


def _is_folder(rule: Rule, baseline: Source, name: str) -> bool:
    return not (isinstance(baseline, TargetFile) or is_remote(baseline)) and (rule.scope.root / name).is_dir()
