"""The rule that folds constants and fuses nodes."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Literal, Unpack

from modelmake.core.graph.action import Memory, Output
from modelmake.rules.actions.derive import derive
from modelmake.rules.actions.link import linked_model
from modelmake.rules.actions.onnx_artifact import onnx_artifact
from modelmake.rules.actions.verify import model_reference
from modelmake.rules.base import preload
from modelmake.rules.base.models import OnnxModel, Weights
from modelmake.rules.base.rule import Artifact, Rule, Source, Target
from modelmake.rules.inputs.onnx_source import onnx_source, source_label
from modelmake.rules.keywords.options import OnnxOptions
from modelmake.rules.keywords.shapes import checked_shapes
from modelmake.stage_args.onnx import OptimizeArgs


def optimize(
    name: str,
    source: Source,
    *,
    shapes: Mapping[str, int | Sequence[int]] | None = None,
    runtime: Literal["onnxruntime"] | None = None,
    **options: Unpack[OnnxOptions],
) -> Target:
    """Fold constants and fuse nodes, such as Conv with BatchNorm.

    Args:
        name: The target's name.
        source: A target, a target's name, or the location of an ONNX file.
        shapes: Fixes dynamic dimensions by name, `{"batch": 1}`, or a whole input, `{"x": [1, 3, 8, 8]}`.
        runtime: "onnxruntime" also fuses attention, into that runtime's own operator. Without it, the result
            is standard ONNX.
    """
    rule = Rule(optimize, name, options, OnnxOptions)
    source_label(rule, source)
    fixed = checked_shapes(rule, shapes)
    if runtime is not None:
        rule.choice("runtime", runtime, ["onnxruntime"])

    def optimized(model: OnnxModel) -> tuple[Output, tuple[Weights, ...]]:
        args = OptimizeArgs(graph=model.graph.arg, table=len(model.weights), shapes=fixed, runtime=runtime)
        action = rule.action("optimize", args, preload=preload.FOLDING, memory=Memory(300 << 20))
        return action["graph"], derive(rule, action["recipes"], model.weights)

    def plan() -> Artifact:
        model = onnx_source(rule, source)
        graph, weights = optimized(model)
        inherited = model.inherited
        if fixed and inherited.without_plugins:
            inherited = replace(inherited, without_plugins=linked_model(rule, *optimized(model.runnable)))
        return onnx_artifact(rule, graph, weights, model_reference(model), inherited=inherited)

    return rule.declare(plan, source=source)
