"""Declares the actions that build and verify an engine, for each backend."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from modelmake.core.graph.action import Machine, Memory, Output, optional_arg
from modelmake.rules.actions.companions import with_companions
from modelmake.rules.actions.link import link
from modelmake.rules.actions.part_names import part_labels
from modelmake.rules.actions.quantization import Folded, analyze_float16, fold, narrow
from modelmake.rules.actions.refit import refitted, torch_input, without_cache
from modelmake.rules.actions.verify import ReferenceInput, checks, eager_reference, model_reference
from modelmake.rules.base import preload
from modelmake.rules.base.models import Inherited, OnnxModel, TorchModel
from modelmake.rules.base.rule import Artifact, Data, Rule, Source, TargetFile
from modelmake.rules.inputs.data import data_input
from modelmake.rules.inputs.libraries import library_locations
from modelmake.rules.inputs.onnx_source import source_label
from modelmake.rules.inputs.samples import own_samples
from modelmake.stage_args.engines import (
    TENSORRT_PACKAGES,
    EngineCheckArgs,
    EngineUnderTest,
    ExecuTorchArgs,
    OnnxEngineArgs,
    OnnxRuntimeArgs,
    OpenVinoArgs,
    Ranges,
    TensorRtArgs,
)
from modelmake.stage_args.quantize import Float16EngineReference, Scheme
from modelmake.stage_args.verify import MIN_COSINE, QualityLimits

_MEMORY = Memory(600 << 20, per_input_byte=4.0)


@dataclass(frozen=True, kw_only=True)
class EngineBuilder:
    """The checked keywords of `engine`, with a method for each backend. Call the methods from `plan`."""

    rule: Rule
    ranges: Ranges
    precision: str
    plugins: Sequence[Data]
    limits: QualityLimits

    def onnxruntime(self, model: OnnxModel) -> Artifact:
        own = [data_input(self.rule, "plugins", file) for file in self.plugins]
        others = [library for library in model.inherited.libraries if library not in own]
        libraries = [file.arg for file in (*own, *others)]
        if model.inherited.is_quantized_since:
            # These libraries run the source too, and that is the closer reference.
            inherited = replace(model.inherited, without_plugins=None, is_quantized_since=False)
            model = replace(model, inherited=inherited)
        args = OnnxRuntimeArgs(
            graph=model.graph.arg,
            model=link(self.rule, model.graph, model.weights, metadata=model.inherited.metadata).arg,
            plugins=libraries,
            precision=self.precision,
            ranges=self.ranges,
            system=Machine("system").arg,
        )
        reference = model_reference(model.runnable, libraries)
        engine = self._from_onnx(args, model, reference, plugins=libraries)
        return replace(engine, plugins=(*engine.plugins, *library_locations(self.rule, others)))

    def openvino(self, model: OnnxModel) -> Artifact:
        rule = self.rule
        libraries = [data_input(rule, "plugins", file).arg for file in self.plugins]
        rule.require("openvino", "openvino")
        graph, weights, kept, reference = model.graph, model.weights, None, model_reference(model.runnable)
        if self.precision == "fp16":
            folded = fold(rule, model, "fp16")
            graph, weights = folded.model.graph, folded.model.weights
            kept = analyze_float16(rule, model, folded)
            reference = _float16_reference(model, folded, kept)
        args = OpenVinoArgs(
            graph=model.graph.arg,
            model=link(rule, graph, weights, metadata=model.inherited.metadata).arg,
            plugins=libraries,
            precision=self.precision,
            kept=optional_arg(kept),
            ranges=self.ranges,
            system=Machine("system").arg,
        )
        return self._from_onnx(args, model, reference, plugins=libraries)

    def tensorrt(self, model: OnnxModel, architectures: Sequence[str]) -> Artifact:
        rule = self.rule
        plugins = [_tensorrt_plugin(rule, file) for file in self.plugins]
        package, gpu = _tensorrt_package(rule), Machine("gpu").arg
        graph, weights, kept, reference = model.graph, model.weights, None, model_reference(model.runnable)
        if self.precision == "fp16":
            # TensorRT's networks are strongly typed, so the graph itself must be in float16.
            halved = narrow(rule, model, Scheme(mode="fp16"), must_change=False)
            graph, weights, kept = halved.graph, tuple(halved.weights), halved.kept
            assert kept
            reference = _float16_reference(model, halved.folded, kept)
        args = TensorRtArgs(
            graph=model.graph.arg,
            model=link(rule, graph, weights, metadata=model.inherited.metadata).arg,
            plugins=plugins,
            precision=self.precision,
            package=package,
            architectures=architectures,
            gpu="" if architectures else gpu,
            kept=optional_arg(kept),
            ranges=self.ranges,
            system=Machine("system").arg,
        )
        return self._from_onnx(args, model, reference, plugins=plugins, package=package, gpu=gpu)

    def executorch(self, source: Source) -> Artifact:
        rule = self.rule
        rule.require("executorch", "executorch")
        if (model := rule.torch_model(source)) is None:
            raise rule.error(
                f'ExecuTorch starts from a PyTorch model, and "{source_label(rule, source)}" is not an '
                "export() target.\nGive it one, or choose a backend that takes ONNX."
            )
        model = without_cache(rule, model, "ExecuTorch")
        args = ExecuTorchArgs(source=torch_input(model), ranges=self.ranges, system=Machine("system").arg)
        # The runtime imports it too, so the check shares that wait.
        model = replace(model, preload=(*model.preload, "executorch.exir"))
        files = refitted(rule, model, rule.action("engine", args, preload=model.preload, memory=_MEMORY))
        engine = EngineUnderTest(model=files.arg, processor=Machine("processor").arg, limits=self.limits)
        return self._verified(files, engine, eager_reference(model), model, model.graph)

    def _from_onnx(
        self,
        args: OnnxEngineArgs,
        model: OnnxModel,
        reference: ReferenceInput,
        *,
        plugins: Sequence[str | Path],
        package: str | None = None,
        gpu: str = "",
    ) -> Artifact:
        """Declare the action that builds the engine, and its checks. The keywords say how to run it."""
        files = self.rule.action("engine", args, preload=preload.ONNX, memory=_MEMORY)["model"]
        limits = self.limits
        if model.inherited.is_quantized_since and limits.min_cosine is None:
            limits = limits.replace(min_cosine=MIN_COSINE)
        engine = EngineUnderTest(
            model=files.arg,
            graph=model.runnable.graph.arg,
            origin=model.runnable.linked.arg,
            processor=Machine("processor").arg,
            limits=limits,
            plugins=plugins,
            package=package,
            gpu=gpu,
        )
        return self._verified(files, engine, reference, model.inherited, model.graph)

    def _verified(
        self,
        files: Output,
        engine: EngineUnderTest,
        reference: ReferenceInput,
        source: Inherited | TorchModel,
        graph: Output | None,
    ) -> Artifact:
        rule = self.rule
        own, samples = own_samples(rule, graph), source.samples
        reports = checks(
            rule, engine, reference, samples=own or samples, inherited=not own, full_check=EngineCheckArgs
        )
        plugins = tuple(_plugin_path(rule, file) for file in self.plugins)
        return Artifact(
            with_companions(rule, files, source.companions), reports, is_model=True, plugins=plugins
        )


def _float16_reference(model: OnnxModel, folded: Folded, kept: Output) -> ReferenceInput:
    reference = Float16EngineReference(
        model=model.runnable.linked.arg,
        folded=folded.model.linked.arg,
        layers=folded.layers.arg,
        parts=part_labels(model.graph),
        kept=kept.arg,
    )
    return ReferenceInput(reference)


def _tensorrt_plugin(rule: Rule, file: Data) -> str | Path:
    """The input for a plugin. A Python file is tracked as code, with its imports and without comments."""
    if isinstance(file, TargetFile) or not is_python(rule.path("plugins", file)):
        return data_input(rule, "plugins", file).arg
    return rule.script("plugins", file).arg


def _plugin_path(rule: Rule, file: Data) -> str | TargetFile:
    return file if isinstance(file, TargetFile) else rule.path("plugins", file)


def is_python(path: str) -> bool:
    return path.lower().endswith(".py")


def _tensorrt_package(rule: Rule) -> str:
    """The package to use. It is in the key, since installing a preferred one changes no recorded read."""
    package = next(filter(rule.is_installed, TENSORRT_PACKAGES), None)
    if package is None:
        rule.require("tensorrt", "tensorrt")
    return package or ""
