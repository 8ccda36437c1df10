"""The arguments of the stages that convert a model to TFLite, quantize it and verify it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Literal, TypeAlias

from modelmake.core.graph.action import StageArgs
from modelmake.core.store.bundle import Bundle
from modelmake.stage_args.onnx import FixedShapes
from modelmake.stage_args.refit import TorchInput
from modelmake.stage_args.verify import FullCheckArgs, NativeUnderTest, Reference, StoredReference

TfliteMode: TypeAlias = Literal["fp16", "int8-dynamic", "int8", "int8x16"]


class InputSettings(StageArgs):
    """The keywords of `tflite` that settle the sizes and the layout of the inputs."""

    shapes: FixedShapes
    strict_shapes: bool
    layout: str | None


class KerasReference(Reference):
    """A Keras file or a SavedModel."""

    loader = "modelmake.stages.tflite.keras_source:KerasSource"

    path: Path
    label: str
    trust_pickle: bool


class FromTorchArgs(StageArgs):
    """Converts a PyTorch model with litert-torch."""

    stage = "modelmake.stages.tflite.from_torch:run"

    source: TorchInput
    inputs: InputSettings


class FromKerasArgs(StageArgs):
    """Converts a Keras file or a SavedModel with TensorFlow's converter."""

    stage = "modelmake.stages.tflite.from_keras:run"

    source: KerasReference
    inputs: InputSettings


class FromOnnxArgs(StageArgs):
    """Converts an ONNX model with onnx2tf."""

    stage = "modelmake.stages.tflite.from_onnx:run"

    model: Bundle
    graph: Bundle
    inputs: InputSettings
    pins: str
    """The hash of onnx2tf's pinned requirements. It is here only to be in the key."""


class TfliteCalibrateArgs(StageArgs):
    """Measures the range of each activation of a float model."""

    stage = "modelmake.stages.tflite.calibrate:run"

    model: Bundle
    interface: Bundle
    samples: Bundle


class TfliteQuantizeArgs(StageArgs):
    """Quantizes a float model."""

    stage = "modelmake.stages.tflite.quantize:run"

    model: Bundle
    ranges: Bundle | None
    mode: TfliteMode
    fallback_to_float: bool
    inputs_dtype: str | None
    outputs_dtype: str | None


class TfliteUnderTest(NativeUnderTest):
    """A TFLite model."""

    loader = "modelmake.stages.tflite.verify:TfliteArtifact"

    interface: Bundle
    """The model's inputs and outputs, in its source's layout."""


class FloatTfliteReference(StoredReference):
    """The float TFLite model that a quantized one was made from."""

    loader = "modelmake.stages.tflite.verify:FloatModel"

    interface: Bundle
    report: Bundle
    """The report of the float model's own check."""
    graph: Bundle | None
    """The slot graph of its ONNX source, if it has one."""
    parts: Mapping[str, str]
    """The names of that source's merged parts, by position."""


class QuantizedCheckArgs(FullCheckArgs):
    """Compares a quantized TFLite model with its float model."""

    stage = "modelmake.stages.tflite.verify:run_quantized"

    reference: FloatTfliteReference
