"""Chooses the converter for a TFLite target's source: litert-torch, TensorFlow's own, or onnx2tf."""

import os
from dataclasses import field, replace
from functools import cache

from modelmake.core.base.frozen import frozen
from modelmake.core.base.hashing import hash_file
from modelmake.core.graph.action import Label, Memory, Output
from modelmake.core.inputs.module_paths import OWN_FOLDER
from modelmake.rules.actions.link import link_without_metadata
from modelmake.rules.actions.refit import refitted, torch_input, without_cache
from modelmake.rules.actions.verify import ReferenceInput, eager_reference, model_reference
from modelmake.rules.base import preload
from modelmake.rules.base.models import Companions, OnnxModel, TorchModel
from modelmake.rules.base.rule import (
    Data,
    Rule,
    Source,
    Target,
    TargetFile,
    TargetPart,
    is_target,
)
from modelmake.rules.inputs.data import data_input, warn_if_from_step
from modelmake.rules.inputs.download import file_name, is_remote, is_repository
from modelmake.rules.inputs.onnx_source import KERAS_SUFFIXES, onnx_source, source_label
from modelmake.rules.inputs.torch_source import TorchSource
from modelmake.stage_args.export import Call
from modelmake.stage_args.tflite import (
    FromKerasArgs,
    FromOnnxArgs,
    FromTorchArgs,
    InputSettings,
    KerasReference,
)

LITERT = (*preload.ONNX, "modelmake.stages.tflite.flatbuffer")

_SAVED_MODEL = "saved_model.pb"
_KORNIA = ("hf://operators/", "hf://models/")


@frozen
class Converted:
    """A float TFLite model, and what its source hands on."""

    model: Output
    interface: Output
    reference: ReferenceInput
    samples: Output | None = None
    origin: OnnxModel | None = None
    companions: Companions = field(default_factory=dict)


@frozen
class TfliteSource:
    """The keywords of `tflite` that say which model to convert, and how."""

    rule: Rule
    source: Source
    inputs: InputSettings
    task: str | None
    trust_remote_code: bool
    trust_pickle: bool

    def declare(self) -> Converted:
        """Declare the action that converts the source. Call it from `plan`."""
        rule, source = self.rule, self.source
        location = None if isinstance(source, Target | TargetPart) or is_target(source) else source
        if location is not None and self._is_pretrained(location):
            return self._from_torch(self._pretrained(location))
        if self.task is not None:
            raise rule.error(
                "task is for a model from the hub or a save_pretrained folder. "
                + ("Give it to the export." if is_target(source) else "Leave it out.")
            )
        if location is not None and (keras := self._keras(location)):
            return self._from_keras(keras)
        module = rule.torch_model(source)
        # torch.export cannot take TorchScript, but the ONNX exporter can.
        if module and not module.is_torchscript:
            return self._from_torch(module)
        return self._from_onnx()

    def _is_pretrained(self, source: Data) -> bool:
        if isinstance(source, TargetFile):
            return not source.name.lower().endswith((".onnx", *KERAS_SUFFIXES, _SAVED_MODEL))
        if is_remote(source):
            return is_repository(source) and not source.startswith(_KORNIA)
        path = self.rule.scope.root / self.rule.path("the source", source)
        return path.is_dir() and not (path / _SAVED_MODEL).exists()

    def _keras(self, source: Data) -> Data | None:
        label = source_label(self.rule, source)
        if label.endswith(_SAVED_MODEL) and not is_remote(source):
            if isinstance(source, TargetFile):
                return replace(source, name=os.path.dirname(source.name))
            return os.path.dirname(source) or "."
        is_folder = not isinstance(source, TargetFile) and (self.rule.scope.root / label).is_dir()
        name = file_name(label)
        return source if is_folder or name.lower().endswith(KERAS_SUFFIXES) else None

    def _pretrained(self, source: Data) -> TorchModel:
        return TorchSource(
            rule=self.rule,
            model=source,
            task=self.task,
            trust_pickle=self.trust_pickle,
            trust_remote_code=self.trust_remote_code,
        ).declare(Call())

    def _from_torch(self, module: TorchModel) -> Converted:
        module = without_cache(self.rule, module, "TFLite")
        self.rule.require("tflite", "litert_torch")
        action = self.rule.action(
            "convert",
            FromTorchArgs(source=torch_input(module), inputs=self.inputs),
            preload=(*module.preload, "modelmake.stages.tflite.from_torch"),
            memory=Memory(1 << 30, per_input_byte=6.0),
        )
        model, reference = refitted(self.rule, module, action), eager_reference(module)
        return Converted(model, action["interface"], reference, module.samples, companions=module.companions)

    def _from_keras(self, data: Data) -> Converted:
        rule = self.rule
        rule.require("tflite", "tensorflow")
        warn_if_from_step(rule, path := data_input(rule, "the source", data))
        label = Label(source_label(rule, data))
        source = KerasReference(path=path.arg, label=label.arg, trust_pickle=self.trust_pickle)
        # TensorFlow starts threads, so no fork server may import it.
        action = rule.action(
            "convert",
            FromKerasArgs(source=source, inputs=self.inputs),
            preload=LITERT,
            memory=Memory(1 << 30, per_input_byte=6.0),
        )
        return Converted(action["model"], action["interface"], ReferenceInput(source, LITERT))

    def _from_onnx(self) -> Converted:
        rule = self.rule
        model = onnx_source(rule, self.source)
        linked = link_without_metadata(rule, model.graph, model.weights)
        args = FromOnnxArgs(model=linked.arg, graph=model.graph.arg, inputs=self.inputs, pins=_pins())
        memory = Memory(700 << 20, per_input_byte=8.0)
        action = rule.action("convert", args, preload=LITERT, memory=memory)
        return Converted(
            action["model"],
            action["interface"],
            model_reference(model),
            model.inherited.samples,
            origin=model,
            companions=model.inherited.companions,
        )


@cache
def _pins() -> str:
    return hash_file(os.path.join(OWN_FOLDER, "stages", "tflite", "onnx2tf.txt"))
