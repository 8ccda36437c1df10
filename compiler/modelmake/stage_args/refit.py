"""The arguments of the stages that make a template of a runtime's own file, and that put weights into it."""

from collections.abc import Sequence

from modelmake.core.graph.action import StageArgs
from modelmake.core.store.bundle import Bundle
from modelmake.stage_args.export import Adapter, Call, ModelSource
from modelmake.stage_args.onnx import WeightTable


class TorchInput(StageArgs):
    """A PyTorch model, as a converter takes it."""

    model: ModelSource
    call: Call
    as_template: bool = False
    """Give a template, its recipes and its slots, in place of the model's file."""
    adapter: Adapter | None = None
    """The adapter that is merged into a template's weights. It is loaded only if there can be no template."""


class GatherArgs(StageArgs):
    """Makes one table of the weights of `graph`, by the names of its initializers."""

    stage = "modelmake.stages.refit:gather"

    graph: Bundle
    weights: Sequence[WeightTable]


class RefitArgs(StageArgs):
    """Fills a template's places with weights."""

    stage = "modelmake.stages.refit:run"
    reads_only_the_store = True

    template: Bundle
    weights: Sequence[WeightTable]
