"""The arguments of the stages that quantize an ONNX model. `model` is always the slot `graph`, linked."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Literal, TypeAlias

from modelmake.core.graph.action import StageArgs
from modelmake.core.store.bundle import Bundle
from modelmake.stage_args.onnx import WeightTable
from modelmake.stage_args.verify import FullCheckArgs, StoredReference

if TYPE_CHECKING:
    from modelmake.stage_args.gate_limits import MetricGate

QuantizeMode: TypeAlias = Literal["fp16", "int8-dynamic", "int8", "int8-weights", "int4"]
CalibrationMethod: TypeAlias = Literal["minmax", "percentile"]

WEIGHT_BITS = {"int8-weights": 8, "int4": 4}
"""The modes that round only the weights, and the bits that they keep."""


class Scheme(StageArgs):
    """How a model is quantized. The fields are keywords of `quantize`."""

    mode: QuantizeMode
    per_channel: bool = True
    portable: bool = True
    block_size: int = 32
    symmetric: bool = False


class FoldArgs(StageArgs):
    """Folds a graph's constants and names its nodes, ahead of quantization."""

    stage = "modelmake.stages.quantize.fold:run"

    graph: Bundle
    table: int
    """The position of the table of derived weights."""
    opset_for_integers: int | None = None
    """The opset that a quantizer needs. With it, linear layers also get the form that quantizers take."""


class CalibrateArgs(StageArgs):
    """Measures the range of each activation, for "int8"."""

    stage = "modelmake.stages.quantize.calibrate:run"

    model: Bundle
    graph: Bundle
    samples: Bundle
    method: CalibrationMethod = "minmax"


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


class QuantizeArgs(StageArgs):
    """The arguments that every quantizer of a folded `graph` takes."""

    graph: Bundle
    layers: Bundle
    scheme: Scheme
    exclude: Sequence[str] = ()
    parts: Mapping[str, str] | None = None
    """The names of the merged parts that `exclude` refers to, by position."""
    also_excluded: Bundle | None = None
    """The nodes that `auto_exclude` has found."""


class NarrowArgs(QuantizeArgs):
    """Rewrites the graph in any mode but "int8", and adds to the `recipes` of its folding."""

    stage = "modelmake.stages.quantize.narrow:run"

    recipes: Bundle
    kept: Bundle | None = None
    """For "fp16", the nodes that stay in float32."""
    must_change: bool = True
    """Fail if the model has nothing to convert."""


class StaticInt8Args(QuantizeArgs):
    """Rewrites the model for "int8", with the `ranges` that calibration has found."""

    stage = "modelmake.stages.quantize.static:run"

    model: Bundle
    ranges: Bundle


class AutoExcludeArgs(StageArgs):
    """Finds few layers to leave in float32, such that the result of `quantizing` passes `check`."""

    stage = "modelmake.stages.quantize.auto_exclude:run"

    quantizing: QuantizeArgs
    weights: Sequence[WeightTable]
    """Those of the model before its folding."""
    check: FullCheckArgs
    """Each trial takes the place of its artifact's model and graph."""
    gates: Sequence["MetricGate"] = ()


class UnquantizedReference(StoredReference):
    """The source of a quantized model. After a failure, it lists the layers that lose most."""

    loader = "modelmake.stages.quantize.losses:UnquantizedModel"
    reads_only_the_store = True

    folded: Bundle
    layers: Bundle
    parts: Mapping[str, str]
    """The names of the merged parts, by position."""


class QuantizedOnnxCheckArgs(FullCheckArgs):
    """Holds a quantized ONNX model to its limits, and checks that it has only been rounded."""

    stage = "modelmake.stages.quantize.verify:run"

    reference: UnquantizedReference


class WeightOnlyCheckArgs(QuantizedOnnxCheckArgs):
    """Holds a weight-only model to its limits, and compares it with its source on rounded weights."""

    stage = "modelmake.stages.quantize.verify:run_weight_only"


class Float16EngineReference(UnquantizedReference):
    """The source of a float16 engine."""

    loader = "modelmake.stages.quantize.float16.losses:EngineSource"

    kept: Bundle
    """The nodes that stay in float32."""
