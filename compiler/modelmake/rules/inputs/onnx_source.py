"""Turns any way to name an ONNX model into the graph and weights that ONNX rules take."""

import os
from dataclasses import replace

from modelmake.core.graph.action import Extracted, File, Label, Memory, Output, optional_arg
from modelmake.rules.base import preload
from modelmake.rules.base.models import OnnxModel, Weights
from modelmake.rules.base.rule import (
    Data,
    Rule,
    Source,
    Target,
    TargetFile,
    TargetPart,
    is_location,
    is_target,
)
from modelmake.rules.inputs.data import data_input, data_label, warn_if_from_step
from modelmake.rules.inputs.download import download, file_name, is_remote
from modelmake.stage_args.onnx import MODEL_FILE, ImportArgs, LinkArgs, PartArgs, WeightTable

KERAS_SUFFIXES = (".keras", ".h5", ".hdf5")


def onnx_source(rule: Rule, source: Source) -> OnnxModel:
    """The ONNX model that `source` names. A file is imported by a new action. Call it from `plan`."""
    if isinstance(source, TargetPart):
        return _part(rule, source)
    if is_target(source):
        artifact = rule.artifact(source)
        if artifact.onnx:
            rule.libraries |= dict.fromkeys(artifact.onnx.inherited.libraries)
            return artifact.onnx
        if artifact.is_model:
            raise rule.error(f'"{source_label(rule, source)}" is not an ONNX model.\nStart from its source.')
        label = f"{source_label(rule, source)}/{MODEL_FILE}"
        warn_if_from_step(rule, path := Extracted(artifact.files, MODEL_FILE))
        return _import(rule, path, label, None)
    assert not isinstance(source, Target)
    return import_file(rule, "the source", source)


def source_label(rule: Rule, source: object) -> str:
    """The name of a source in messages. Raises an error if the value is not a source."""
    if isinstance(source, Target):
        return source.name
    if isinstance(source, TargetPart):
        return f"{source.target.name}.{source.name}"
    if isinstance(source, str) and not is_location(source):
        return source.removeprefix("//")
    if isinstance(source, str | os.PathLike | TargetFile):
        return data_label(rule, "the source", source)
    raise rule.error(f"a source is a target, a target's name or the location of a model, not {source!r}.")


def import_file(
    rule: Rule, keyword: str, location: Data, sha256: str | None = None, *, has_reference: bool = False
) -> OnnxModel:
    """Declare the import of an ONNX file. The model's `linked` files are the originals, to verify against.

    A step's file brings a warning, unless it `has_reference` to be compared with.
    """
    label = data_label(rule, keyword, location)
    if file_name(label).lower().endswith(KERAS_SUFFIXES):
        raise rule.error(f"{label} is a Keras model, and this rule takes ONNX.")
    if is_remote(location):
        return _import(rule, download(rule, keyword, location, is_onnx=True, sha256=sha256), label, sha256)
    path = data_input(rule, keyword, location)
    if not has_reference:
        warn_if_from_step(rule, path)
    return _import(rule, path, label, sha256)


def _part(rule: Rule, source: TargetPart) -> OnnxModel:
    whole = onnx_source(rule, source.target)
    args = PartArgs(graph=whole.graph.arg, name=source.name, label=Label(source.target.name).arg)
    graph = rule.action("part", args, preload=preload.ONNX)["graph"]
    tables = [WeightTable(slots=w.slots.arg, tensors=optional_arg(w.tensors)) for w in whole.weights]
    linked = rule.action("link", LinkArgs(graph=graph.arg, weights=tables), preload=preload.ONNX)["model"]
    # The samples are what an encoder takes.
    samples = None if source.name.startswith("decoder") else whole.inherited.samples
    return OnnxModel(graph, whole.weights, linked, replace(whole.inherited, samples=samples))


def _import(rule: Rule, path: File | Extracted, label: str, sha256: str | None) -> OnnxModel:
    args = ImportArgs(path=path.arg, label=Label(label).arg, sha256=sha256)
    action = rule.action("import", args, preload=preload.ONNX, memory=Memory(200 << 20), inspects=True)
    weights = Weights(Output(action, "slots", label=label, unit="tensors"))
    return OnnxModel(action["graph"], (weights,), Output(action, "original", label=label))
