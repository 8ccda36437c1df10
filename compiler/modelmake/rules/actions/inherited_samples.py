"""Declares the action that hands samples on to a model whose inputs may differ from its source's."""

from modelmake.core.graph.action import Output
from modelmake.rules.base import preload
from modelmake.rules.base.models import OnnxModel
from modelmake.rules.base.rule import Rule
from modelmake.stage_args.transform import InheritSamplesArgs


def inherited_samples(rule: Rule, graph: Output, source: OnnxModel) -> Output | None:
    """The samples of `source`, as the inputs of `graph`."""
    if (samples := source.inherited.samples) is None or rule.options.get("samples") is not None:
        return None
    args = InheritSamplesArgs(graph=graph.arg, source=source.graph.arg, samples=samples.arg)
    return rule.action("samples", args, preload=preload.ONNX)["samples"]
