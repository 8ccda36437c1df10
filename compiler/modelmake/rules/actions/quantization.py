"""Declares the actions that quantize an ONNX model, or convert it to float16."""

from collections.abc import Sequence

from modelmake.core.base.frozen import frozen
from modelmake.core.graph.action import Output, optional_arg
from modelmake.rules.actions.link import action_on_weights, link_without_metadata
from modelmake.rules.actions.onnx_artifact import onnx_artifact
from modelmake.rules.actions.part_names import named_parts, part_labels
from modelmake.rules.actions.verify import QualityGate, ReferenceInput
from modelmake.rules.base.models import OnnxModel, Weights
from modelmake.rules.base.rule import Artifact, Rule
from modelmake.rules.inputs.samples import own_samples
from modelmake.stage_args.quantize import (
    AnalyzeFloat16Args,
    CalibrateArgs,
    FoldArgs,
    NarrowArgs,
    QuantizedCheckArgs,
    QuantizeMode,
    UnquantizedReference,
)


@frozen
class Folded:
    """A model with its constants folded, and a name for each node."""

    graph: Output
    weights: Weights
    linked: Output
    layers: Output


@frozen
class Narrowed:
    """A model in float16 or in 8-bit integers."""

    graph: Output
    weights: Weights
    folded: Folded
    kept: Output | None
    """For "fp16", the nodes that stay in float32."""


def narrow(
    rule: Rule,
    model: OnnxModel,
    mode: QuantizeMode,
    *,
    per_channel: bool = False,
    exclude: Sequence[str] = (),
    calibration: Output | None = None,
    must_change: bool = True,
) -> Narrowed:
    """Declare the actions that fold `model`, calibrate it and rewrite it in the type of `mode`."""
    folded = fold(rule, model, mode)
    ranges = kept = None
    if mode == "int8":
        assert calibration
        measuring = CalibrateArgs(model=folded.linked.arg, graph=folded.graph.arg, samples=calibration.arg)
        ranges = action_on_weights(rule, "calibrate", measuring)["ranges"]
    elif mode == "fp16":
        kept = analyze_float16(rule, model, folded, calibration)
    args = NarrowArgs(
        model=folded.linked.arg,
        graph=folded.graph.arg,
        layers=folded.layers.arg,
        mode=mode,
        per_channel=per_channel,
        exclude=exclude,
        parts=named_parts(model.graph, exclude) or None,
        ranges=optional_arg(ranges),
        kept=optional_arg(kept),
        must_change=must_change,
    )
    action = action_on_weights(rule, "quantize", args)
    return Narrowed(action["graph"], Weights(action["slots"]), folded, kept)


def quantized_artifact(rule: Rule, model: OnnxModel, narrowed: Narrowed, gate: QualityGate) -> Artifact:
    """Declare the actions that link the `narrowed` form of `model`, and check it."""
    reference = UnquantizedReference(
        model=model.linked.arg,
        folded=narrowed.folded.linked.arg,
        layers=narrowed.folded.layers.arg,
        parts=part_labels(model.graph),
    )
    return onnx_artifact(
        rule,
        narrowed.graph,
        [narrowed.weights],
        ReferenceInput(reference),
        samples=model.samples,
        metadata=model.metadata,
        extras=narrowed.kept,
        gate=gate,
        full_check=QuantizedCheckArgs,
    )


def fold(rule: Rule, model: OnnxModel, mode: QuantizeMode) -> Folded:
    """Declare the actions that fold the constants of `model`, and link the result."""
    linked = link_without_metadata(rule, model.graph, model.weights)
    action = action_on_weights(rule, "fold", FoldArgs(model=linked.arg, graph=model.graph.arg, mode=mode))
    graph, weights = action["graph"], Weights(action["slots"])
    return Folded(graph, weights, link_without_metadata(rule, graph, [weights]), action["layers"])


def analyze_float16(
    rule: Rule, model: OnnxModel, folded: Folded, calibration: Output | None = None
) -> Output:
    """Declare the search for the nodes of the `folded` model that must stay in float32."""
    own = own_samples(rule)
    without_plugins = fold(rule, model.without_plugins, "fp16").linked if model.without_plugins else None
    args = AnalyzeFloat16Args(
        model=folded.linked.arg,
        graph=folded.graph.arg,
        without_plugins=optional_arg(without_plugins),
        samples=optional_arg(own or model.samples),
        inherited=bool(model.samples and not own),
        calibration=optional_arg(calibration),
    )
    return action_on_weights(rule, "calibrate", args)["kept"]
