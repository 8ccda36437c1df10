"""Declares the action that joins a graph and its weights into a model's files."""

from collections.abc import Mapping, Sequence
from typing import Any

from modelmake.core.graph.action import Action, Memory, Output
from modelmake.rules.base import preload
from modelmake.rules.base.models import Weights
from modelmake.rules.base.rule import Rule


def link(
    rule: Rule,
    graph: Output,
    weights: Sequence[Weights],
    *,
    metadata: Mapping[str, str] | None = None,
    external_data: bool | None = None,
    extras: Output | None = None,
) -> Action:
    """Declare the action whose output "model" is the model's files, followed by those of `extras`."""
    args = {
        "graph": graph,
        "weights": [table.as_input() for table in weights],
        "metadata": dict(sorted((metadata or {}).items())),
        "external_data": external_data,
        "extras": extras,
    }
    return rule.action("link", "onnx.link:run", args, preload=preload.ONNX)


def bare(rule: Rule, graph: Output, weights: Sequence[Weights]) -> Output:
    """A model linked without its metadata, so that a change to that reruns no stage that takes it."""
    return link(rule, graph, weights, external_data=True)["model"]


def on_values(rule: Rule, kind: str, stage: str, args: Mapping[str, Any]) -> Action:
    """Declare an action that holds the real weights in memory."""
    return rule.action(kind, stage, args, preload=preload.ONNX, memory=Memory(400 << 20, per_input_byte=4.0))
