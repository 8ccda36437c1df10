"""Declares what a converter takes of a PyTorch model, and the actions that fill its template."""

from dataclasses import replace

from modelmake.core.graph.action import Action, Consulted, Label, Output
from modelmake.rules.actions.adapter import with_adapter
from modelmake.rules.actions.derive import derive
from modelmake.rules.actions.link import weight_tables
from modelmake.rules.base import preload
from modelmake.rules.base.models import TorchModel, Weights
from modelmake.rules.base.rule import Rule
from modelmake.stage_args.export import CACHED_TASKS, Adapter, PretrainedSource
from modelmake.stage_args.refit import GatherArgs, RefitArgs, TorchInput


def without_cache(rule: Rule, module: TorchModel, runtime: str) -> TorchModel:
    """A model for a converter that cannot take a key-value cache."""
    if not isinstance(source := module.source, PretrainedSource):
        return module
    if source.task in CACHED_TASKS:
        is_decoder = source.task == CACHED_TASKS[0]
        remedy = 'Use task="text-generation", which has none' if is_decoder else "Keep it in ONNX"
        raise rule.error(
            f'task="{source.task}" has a key-value cache, which grows, and {runtime} needs fixed sizes.\n'
            f"{remedy}."
        )
    return replace(module, source=source.replace(takes_cache=False))


def torch_input(module: TorchModel) -> TorchInput:
    """A model as its converter takes it. One whose weights come from its code alone needs no template."""
    given = TorchInput(model=module.source.replace(adapter=None), call=module.call)
    if adapter := module.adapter:
        config, tensors = Consulted(adapter.config).arg, Consulted(adapter.tensors).arg
        given = given.replace(adapter=Adapter(config=config, tensors=tensors, label=Label(adapter.label).arg))
    return given.replace(as_template=_has_template(module))


def refitted(rule: Rule, module: TorchModel, converter: Action) -> Output:
    """The model's file, from the `converter` that was given `torch_input(module)`."""
    if not _has_template(module):
        return converter["model"]
    graph, weights = with_adapter(rule, module, converter)
    if module.adapter:
        gathering = GatherArgs(graph=graph.arg, weights=weight_tables(weights))
        weights = (Weights(rule.action("link", gathering, preload=preload.ONNX)["slots"]),)
    tables = weight_tables(derive(rule, converter["recipes"], weights))
    args = RefitArgs(template=converter["template"].arg, weights=tables)
    return rule.action("refit", args, preload=preload.ONNX)["model"]


def _has_template(module: TorchModel) -> bool:
    return bool(module.tensors or module.adapter)
