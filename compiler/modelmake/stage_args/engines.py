"""The arguments of the stages that build an engine, and verify it."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypeAlias

from modelmake.core.graph.action import StageArgs
from modelmake.core.store.bundle import Bundle
from modelmake.stage_args.refit import TorchInput
from modelmake.stage_args.verify import FullCheckArgs, NativeUnderTest, QualityLimits

TENSORRT_PACKAGES = ("tensorrt", "tensorrt_rtx", "tensorrt_rtx_bindings")
"""The names that TensorRT is installed under, in order of preference."""

Ranges: TypeAlias = Mapping[str, tuple[int, int | None, int]]
"""The lowest, the usual and the highest size of each dimension."""


class EngineArgs(StageArgs):
    """The arguments that every backend takes."""

    ranges: Ranges
    system: str
    """The operating system and processor family. It is here only to be in the key."""


class ExecuTorchArgs(EngineArgs):
    """Lowers a PyTorch model to an ExecuTorch program."""

    stage = "modelmake.stages.engines.executorch:run"

    source: TorchInput


class OnnxEngineArgs(EngineArgs):
    """The arguments of every backend that starts from ONNX."""

    graph: Bundle
    """The source's slot graph."""
    model: Bundle
    """The linked model to compile."""
    precision: str
    kept: Bundle | None = None
    """For "fp16", the nodes that stay in float32."""


class OnnxRuntimeArgs(OnnxEngineArgs):
    """Builds a model in the ORT format."""

    stage = "modelmake.stages.engines.onnxruntime:run"

    plugins: Sequence[Path]


class OpenVinoArgs(OnnxEngineArgs):
    """Builds a model in OpenVINO's IR."""

    stage = "modelmake.stages.engines.openvino:run"

    plugins: Sequence[Path]


class TensorRtArgs(OnnxEngineArgs):
    """Builds a TensorRT engine."""

    stage = "modelmake.stages.engines.tensorrt:run"

    plugins: Sequence[str | Path]
    package: str
    architectures: Sequence[str]
    gpu: str
    """The GPU to build for, as `machine.describe` gives it. It is empty if there are `architectures`."""


class EngineUnderTest(NativeUnderTest):
    """An engine. `processor` and `gpu` are in the key, so that a report holds only for such a machine."""

    loader = "modelmake.stages.engines.verify:EngineArtifact"

    processor: str
    limits: QualityLimits
    """The rule's limits. Whether they apply depends on the precision that the engine turns out to have."""
    plugins: Sequence[str | Path] = ()
    package: str | None = None
    """The TensorRT package, for an engine of that backend."""
    gpu: str = ""


class EngineCheckArgs(FullCheckArgs):
    """Compares an engine with its source, within limits if it is lossy and within tolerances if not."""

    stage = "modelmake.stages.engines.verify:run_full"

    artifact: EngineUnderTest
