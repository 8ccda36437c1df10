"""The rule that folds constants and fuses nodes."""

from collections.abc import Mapping, Sequence
from typing import Unpack

from modelmake.rules.actions.link import action_on_weights, link_without_metadata
from modelmake.rules.actions.onnx_artifact import onnx_artifact
from modelmake.rules.actions.verify import model_reference
from modelmake.rules.base.models import Weights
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
    **options: Unpack[OnnxOptions],
) -> Target:
    """Fold constants and fuse nodes, such as Conv with BatchNorm. The result is still standard ONNX.

    Args:
        name: The target's name.
        source: A target, a target's name, or the location of an ONNX file.
        shapes: Fixes dynamic dimensions by name, `{"batch": 1}`, or a whole input, `{"x": [1, 3, 8, 8]}`.
    """
    rule = Rule(optimize, name, options, OnnxOptions)
    source_label(rule, source)
    fixed = checked_shapes(rule, shapes)

    def plan() -> Artifact:
        model = onnx_source(rule, source)
        linked = link_without_metadata(rule, model.graph, model.weights)
        args = OptimizeArgs(model=linked.arg, graph=model.graph.arg, shapes=fixed)
        action = action_on_weights(rule, "optimize", args)
        weights, reference = [Weights(action["slots"])], model_reference(model)
        return onnx_artifact(
            rule, action["graph"], weights, reference, samples=model.samples, metadata=model.metadata
        )

    return rule.declare(plan)
