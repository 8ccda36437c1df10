"""Declares the actions that merge a LoRA adapter into a traced model's weights."""

from modelmake.core.graph.action import Action, Label, Output
from modelmake.rules.actions.derive import derive
from modelmake.rules.base import preload
from modelmake.rules.base.models import TorchModel, Weights
from modelmake.rules.base.rule import Rule
from modelmake.stage_args.adapter import MergeAdapterArgs


def with_adapter(rule: Rule, module: TorchModel, trace: Action) -> tuple[Output, tuple[Weights, ...]]:
    """The traced graph and its weights, with the model's adapter merged in if it has one."""
    own, adapter = Weights(trace["slots"], module.tensors), module.adapter
    if adapter is None:
        return trace["graph"], (own,)
    args = MergeAdapterArgs(
        graph=trace["graph"].arg,
        state=trace["state"].arg,
        changes=adapter.changes.arg,
        label=Label(adapter.label).arg,
    )
    action = rule.action("adapter", args, preload=preload.ONNX)
    return action["graph"], derive(rule, action["recipes"], [own, Weights(adapter.tensors)])
