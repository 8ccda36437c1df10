"""The rule that folds constants and fuses nodes."""

from collections.abc import Mapping, Sequence
from typing import Any, Unpack

from modelmake.core.graph.action import Action, Memory, Output
from modelmake.rules import preload
from modelmake.rules.declaration import Rule
from modelmake.rules.onnx_artifact import OnnxOptions, link, model_reference, onnx_artifact
from modelmake.rules.onnx_source import onnx_source, source_label
from modelmake.rules.target import Artifact, Source, Target, Weights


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
        args = {"model": bare(rule, model.graph, model.weights), "graph": model.graph, "shapes": fixed}
        action = on_values(rule, "optimize", "onnx.optimize:run", args)
        weights, reference = [Weights(action["slots"])], model_reference(model)
        return onnx_artifact(
            rule, action["graph"], weights, reference, samples=model.samples, metadata=model.metadata
        )

    return rule.declare(plan)


def bare(rule: Rule, graph: Output, weights: Sequence[Weights]) -> Output:
    """A model linked without its metadata, so that a change to that reruns no stage that takes it."""
    return link(rule, graph, weights, external_data=True)["model"]


def on_values(rule: Rule, kind: str, stage: str, args: Mapping[str, Any]) -> Action:
    """Declare an action that holds the real weights in memory."""
    return rule.action(kind, stage, args, preload=preload.ONNX, memory=Memory(400 << 20, per_input_byte=4.0))


def checked_shapes(
    rule: Rule, shapes: Mapping[str, int | Sequence[int]] | None
) -> dict[str, int | list[int]]:
    fixed: dict[str, int | list[int]] = {}
    for name, value in (rule.expect("shapes", shapes, Mapping, 'a dict, such as {"batch": 1}') or {}).items():
        sizes = list(value) if isinstance(value, list | tuple) else [value]
        if not isinstance(name, str) or not all(type(size) is int and 0 < size < 1 << 63 for size in sizes):
            raise rule.error(
                f"shapes[{name!r}] must be a size of 1 or more, or a list of sizes, not {value!r}."
            )
        fixed[name] = value if isinstance(value, int) else list(value)
    return dict(sorted(fixed.items()))
