"""The arguments of the stages that quantize an ONNX model. `model` is always the slot `graph`, linked."""

from collections.abc import Mapping, Sequence
from typing import Literal, TypeAlias

from modelmake.core.graph.action import StageArgs
from modelmake.core.store.bundle import Bundle
from modelmake.stage_args.verify import FullCheckArgs, StoredReference

QuantizeMode: TypeAlias = Literal["fp16", "int8-dynamic", "int8"]


class FoldArgs(StageArgs):
    """Folds a model's constants and names its nodes, ahead of quantization."""

    stage = "modelmake.stages.quantize.fold:run"

    model: Bundle
    graph: Bundle
    mode: QuantizeMode


class CalibrateArgs(StageArgs):
    """Measures the range of each activation, for "int8"."""

    stage = "modelmake.stages.quantize.calibrate:run"

    model: Bundle
    graph: Bundle
    samples: Bundle


class AnalyzeFloat16Args(StageArgs):
    """Finds the nodes that must stay in float32, for "fp16"."""

    stage = "modelmake.stages.quantize.float16.analyze:run"

    model: Bundle
    graph: Bundle
    without_plugins: Bundle | None = None
    """A model to run in place of one that has plugin nodes. Values of the same name are equal in both."""
    samples: Bundle | None = None
    inherited: bool = False
    calibration: Bundle | None = None


class NarrowArgs(StageArgs):
    """Rewrites a folded model in float16 or in 8-bit integers."""

    stage = "modelmake.stages.quantize.narrow:run"

    model: Bundle
    graph: Bundle
    layers: Bundle
    mode: QuantizeMode
    per_channel: bool
    exclude: Sequence[str]
    parts: Mapping[str, str] | None = None
    """The names of the merged parts that `exclude` refers to, by position."""
    ranges: Bundle | None = None
    """For "int8", the output of calibration."""
    kept: Bundle | None = None
    """For "fp16", the nodes that stay in float32."""
    must_change: bool = True
    """Fail if the model has nothing to convert."""


class UnquantizedReference(StoredReference):
    """The source of a quantized model. After a failure, it lists the layers that lose most."""

    loader = "modelmake.stages.quantize.losses:UnquantizedModel"

    folded: Bundle
    layers: Bundle
    parts: Mapping[str, str]
    """The names of the merged parts, by position."""


class QuantizedCheckArgs(FullCheckArgs):
    """Holds a quantized ONNX model to its limits, and checks that it has only been rounded."""

    stage = "modelmake.stages.quantize.verify:run"

    reference: UnquantizedReference


class Float16EngineReference(UnquantizedReference):
    """The source of a float16 engine."""

    loader = "modelmake.stages.quantize.float16.losses:EngineSource"

    kept: Bundle
    """The nodes that stay in float32."""
