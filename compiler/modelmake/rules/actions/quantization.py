"""Declares the actions that quantize an ONNX model, or convert it to float16."""

from collections.abc import Sequence
from dataclasses import replace

from modelmake.core.base.frozen import frozen
from modelmake.core.graph.action import Action, Memory, Output, StageArgs, optional_arg
from modelmake.rules.actions.derive import derive
from modelmake.rules.actions.link import action_on_weights, linked_model, weight_tables
from modelmake.rules.actions.onnx_artifact import onnx_artifact
from modelmake.rules.actions.part_names import named_parts, part_labels, part_names
from modelmake.rules.actions.verify import QualityGate, ReferenceInput, full_check_args
from modelmake.rules.base import preload
from modelmake.rules.base.models import OnnxModel, Weights
from modelmake.rules.base.rule import Artifact, Rule
from modelmake.rules.inputs.samples import own_samples
from modelmake.stage_args.measure import METRICS
from modelmake.stage_args.quantize import (
    WEIGHT_BITS,
    AnalyzeFloat16Args,
    AutoExcludeArgs,
    CalibrateArgs,
    CalibrationMethod,
    FoldArgs,
    NarrowArgs,
    QuantizeArgs,
    QuantizedOnnxCheckArgs,
    QuantizeMode,
    Scheme,
    StaticInt8Args,
    UnquantizedReference,
    WeightOnlyCheckArgs,
)
from modelmake.stage_args.verify import OnnxUnderTest

# DynamicQuantizeLinear came with 11, and a scale for each channel with 13.
_LOWEST_OPSET = {"int8-dynamic": 11, "int4": 11, "int8": 13, "int8-weights": 13}


@frozen
class Folded:
    """A model with its constants folded, and a name for each node."""

    model: OnnxModel
    recipes: Output
    layers: Output
    for_check: Output
    """The model, linked for the check. In a weight-only mode, that takes no transposed copies of weights."""


@frozen
class Narrowed:
    """A model in float16 or in integers."""

    scheme: Scheme
    graph: Output
    weights: Sequence[Weights]
    folded: Folded
    kept: Output | None = None
    """The layers that have been found to need float32, as the manifest lists them."""


def narrow(
    rule: Rule,
    model: OnnxModel,
    scheme: Scheme,
    *,
    exclude: Sequence[str] = (),
    calibration: Output | None = None,
    method: CalibrationMethod = "minmax",
    until: QualityGate | None = None,
    must_change: bool = True,
) -> Narrowed:
    """Declare the actions that fold `model`, calibrate it and rewrite it in the type of `scheme`.

    Args:
        until: Leave further layers in float32, until the result passes this gate.
        must_change: Fail if the model has nothing to convert.
    """
    folded = fold(rule, model, scheme.mode)
    graph, linked, layers = folded.model.graph.arg, folded.model.linked.arg, folded.layers.arg
    kept = analyze_float16(rule, model, folded, calibration) if scheme.mode == "fp16" else None
    args: QuantizeArgs
    if scheme.mode == "int8":
        assert calibration
        measuring = CalibrateArgs(model=linked, graph=graph, samples=calibration.arg, method=method)
        ranges = action_on_weights(rule, "calibrate", measuring)["ranges"]
        args = StaticInt8Args(graph=graph, layers=layers, scheme=scheme, model=linked, ranges=ranges.arg)
    else:
        args = NarrowArgs(graph=graph, layers=layers, scheme=scheme, recipes=folded.recipes.arg)
        args = args.replace(kept=optional_arg(kept), must_change=must_change)
    args = args.replace(exclude=exclude, parts=named_parts(model.graph, exclude) or None)
    if until:
        search = _search_exclusions(rule, model, folded, args, until)
        args, kept = args.replace(also_excluded=search["nodes"].arg), search["layers"]
    if scheme.mode == "int8":
        action = action_on_weights(rule, "quantize", args)
        return Narrowed(scheme, action["graph"], [Weights(action["slots"])], folded, kept)
    action = _graph_action(rule, "quantize", args)
    return Narrowed(scheme, action["graph"], derive(rule, action["recipes"], model.weights), folded, kept)


def quantized_artifact(rule: Rule, model: OnnxModel, narrowed: Narrowed, gate: QualityGate) -> Artifact:
    """Declare the actions that link the `narrowed` form of `model`, and check it."""
    scheme, graph = narrowed.scheme, narrowed.graph
    return onnx_artifact(
        rule,
        graph,
        narrowed.weights,
        _reference(model, narrowed.folded),
        inherited=replace(model.inherited, is_quantized_since=model.runnable is not model),
        extras=narrowed.kept,
        gate=gate,
        under_test=lambda linked: _under_test(linked, graph, scheme),
        full_check=WeightOnlyCheckArgs if scheme.mode in WEIGHT_BITS else QuantizedOnnxCheckArgs,
    )


def fold(rule: Rule, model: OnnxModel, mode: QuantizeMode) -> Folded:
    """Declare the actions that fold the constants of `model`, and link the result."""
    args = FoldArgs(
        graph=model.graph.arg, table=len(model.weights), opset_for_integers=_LOWEST_OPSET.get(mode)
    )
    action = _graph_action(rule, "fold", args)

    def linked(graph: str, recipes: str) -> OnnxModel:
        return linked_model(rule, action[graph], derive(rule, action[recipes], model.weights))

    folded = linked("graph", "recipes")
    checked = linked("untransposed_graph", "untransposed_recipes") if mode in WEIGHT_BITS else folded
    return Folded(folded, action["recipes"], action["layers"], checked.linked)


def analyze_float16(
    rule: Rule, model: OnnxModel, folded: Folded, calibration: Output | None = None
) -> Output:
    """Declare the search for the nodes of the `folded` model that must stay in float32."""
    own, samples = own_samples(rule, model.graph), model.inherited.samples
    without_plugins = None if model.runnable is model else fold(rule, model.runnable, "fp16").model.linked
    args = AnalyzeFloat16Args(
        model=folded.model.linked.arg,
        graph=folded.model.graph.arg,
        without_plugins=optional_arg(without_plugins),
        samples=optional_arg(own or samples),
        inherited=bool(samples and not own),
        calibration=optional_arg(calibration),
    )
    return action_on_weights(rule, "calibrate", args)["kept"]


def _search_exclusions(
    rule: Rule, model: OnnxModel, folded: Folded, quantizing: QuantizeArgs, gate: QualityGate
) -> Action:
    own = own_samples(rule, model.graph)
    gates = []
    if rule.options.get("gates"):
        from modelmake.rules.actions.gates import gates_for_trials

        gates = gates_for_trials(rule, model)
    has_examples = any(each.measuring.metric in METRICS for each in gates)
    if not (samples := own or model.inherited.samples) and not gate.calibration and not has_examples:
        raise rule.error("auto_exclude needs real inputs to measure on.\nGive samples or calibration.")
    unchanged = _under_test(folded.for_check, folded.model.graph, quantizing.scheme)
    check = full_check_args(
        rule, unchanged, _reference(model, folded), samples=samples, inherited=not own, gate=gate
    )
    # The manifest names each layer with its part.
    quantizing = quantizing.replace(parts=part_names(model.graph))
    args = AutoExcludeArgs(
        quantizing=quantizing, weights=weight_tables(model.weights), check=check, gates=gates
    )
    return action_on_weights(rule, "calibrate", args)


def _under_test(linked: Output, graph: Output, scheme: Scheme) -> OnnxUnderTest:
    return OnnxUnderTest(model=linked.arg, graph=graph.arg, may_overflow=not scheme.portable)


def _reference(model: OnnxModel, folded: Folded) -> ReferenceInput:
    reference = UnquantizedReference(
        model=model.linked.arg,
        folded=folded.for_check.arg,
        layers=folded.layers.arg,
        parts=part_labels(model.graph),
    )
    return ReferenceInput(reference)


def _graph_action(rule: Rule, kind: str, args: StageArgs) -> Action:
    modules = preload.FOLDING if isinstance(args, FoldArgs) else preload.ONNX
    return rule.action(kind, args, preload=modules, memory=Memory(300 << 20))
