"""Declares the action that joins a graph and its weights into a model's files."""

from collections.abc import Mapping, Sequence

from modelmake.core.graph.action import Action, Memory, Output, StageArgs, optional_arg
from modelmake.rules.base import preload
from modelmake.rules.base.models import OnnxModel, Weights
from modelmake.rules.base.rule import Rule
from modelmake.stage_args.onnx import LinkArgs, NarrowLinkArgs, WeightTable


def link(
    rule: Rule,
    graph: Output,
    weights: Sequence[Weights],
    *,
    metadata: Mapping[str, str] | None = None,
    external_data: bool | None = None,
    extras: Output | None = None,
    described: Output | None = None,
    in_parts: bool = True,
) -> Output:
    """Declare the action that links a model. Returns the model's files, followed by those of `extras`."""
    args = LinkArgs(
        graph=graph.arg,
        weights=weight_tables(weights),
        metadata=dict(sorted((metadata or {}).items())),
        external_data=external_data,
        extras=optional_arg(extras),
        described=optional_arg(described),
        in_parts=in_parts,
    )
    return rule.action("link", args, preload=preload.ONNX)["model"]


def narrow_link(rule: Rule, linked: Output) -> Output:
    """Link the model of `linked` once more, without widening the weights of a 16-bit checkpoint."""
    args = NarrowLinkArgs(**vars(linked.action.args))
    return rule.action("link", args, preload=preload.ONNX, twin=linked.action.name)["model"]


def link_without_metadata(rule: Rule, graph: Output, weights: Sequence[Weights]) -> Output:
    """Link a model as the input of another stage, which then does not rerun when the metadata changes."""
    return link(rule, graph, weights, external_data=True, in_parts=False)


def linked_model(rule: Rule, graph: Output, weights: Sequence[Weights]) -> OnnxModel:
    """A model that is only another stage's input, and is never published."""
    return OnnxModel(graph, tuple(weights), link_without_metadata(rule, graph, weights))


def weight_tables(weights: Sequence[Weights]) -> list[WeightTable]:
    """The weights as a stage takes them."""
    return [WeightTable(slots=table.slots.arg, tensors=optional_arg(table.tensors)) for table in weights]


def action_on_weights(rule: Rule, kind: str, args: StageArgs) -> Action:
    """Declare an action that loads a linked model, and so holds its weights in memory."""
    return rule.action(kind, args, preload=preload.ONNX, memory=Memory(400 << 20, per_input_byte=4.0))
