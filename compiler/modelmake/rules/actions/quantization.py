"""Declares the actions that quantize an ONNX model, or convert it to float16."""

from collections.abc import Mapping
from typing import Any

from modelmake.core.base.frozen import frozen
from modelmake.core.graph.action import Output
from modelmake.rules.actions.link import bare, on_values
from modelmake.rules.actions.part_names import named_parts, part_labels
from modelmake.rules.actions.verify import Reference
from modelmake.rules.base.models import OnnxModel, Weights
from modelmake.rules.base.rule import Rule
from modelmake.rules.inputs.samples import samples_input


@frozen
class Folded:
    """A model with its constants folded, and a name for each node."""

    graph: Output
    weights: Weights
    linked: Output
    layers: Output


@frozen
class Narrowed:
    """A model in a narrower type."""

    graph: Output
    weights: Weights
    folded: Folded
    kept: Output | None
    """For "fp16", the nodes that stay in float32."""


def narrow(rule: Rule, model: OnnxModel, settings: Mapping[str, Any], data: Output | None = None) -> Narrowed:
    """Declare the actions that narrow `model`. `data` is the calibration data."""
    mode = settings["mode"]
    folded = fold(rule, model, mode)
    given = {"graph": folded.graph, "model": folded.linked}
    ranges = kept = None
    if mode == "int8":
        calibrating = on_values(rule, "calibrate", "onnx.quantize.calibrate:run", {**given, "samples": data})
        ranges = calibrating["ranges"]
    elif mode == "fp16":
        kept = survey(rule, model, folded, data)
    args = {**given, **settings, "layers": folded.layers, "ranges": ranges, "kept": kept}
    if parts := named_parts(model.graph, settings["exclude"]):
        args["parts"] = parts
    action = on_values(rule, "quantize", "onnx.quantize.narrow:run", args)
    return Narrowed(action["graph"], Weights(action["slots"]), folded, kept)


def unquantized(model: OnnxModel, folded: Folded) -> Reference:
    """Compare with `model`, and after a failure list the layers that lose most."""
    args = {"model": model.linked, "folded": folded.linked, "layers": folded.layers}
    return Reference("onnx.quantize.losses:UnquantizedModel", args | {"parts": part_labels(model.graph)})


def fold(rule: Rule, model: OnnxModel, mode: str) -> Folded:
    args = {"model": bare(rule, model.graph, model.weights), "graph": model.graph, "mode": mode}
    folding = on_values(rule, "fold", "onnx.quantize.fold:run", args)
    graph, weights = folding["graph"], Weights(folding["slots"])
    return Folded(graph, weights, bare(rule, graph, [weights]), folding["layers"])


def survey(rule: Rule, model: OnnxModel, folded: Folded, data: Output | None = None) -> Output:
    """Declare the search for the nodes of the `folded` model that must stay in float32."""
    own = samples_input(rule, "samples", rule.options.get("samples"))
    args = {
        "graph": folded.graph,
        "model": folded.linked,
        "without_plugins": model.without_plugins and fold(rule, model.without_plugins, "fp16").linked,
        "samples": own or model.samples,
        "inherited": bool(model.samples and not own),
        "calibration": data,
    }
    return on_values(rule, "calibrate", "onnx.quantize.half.survey:run", args)["kept"]
