"""The arguments of the stages that read a LoRA adapter, and merge it into a traced model."""

from pathlib import Path

from modelmake.core.graph.action import StageArgs
from modelmake.core.store.bundle import Bundle


class ReadAdapterArgs(StageArgs):
    """Reads an adapter's config. `skeleton` is that of its tensors."""

    stage = "modelmake.stages.torch.adapter.contents:run"

    folder: Path
    skeleton: Bundle
    label: str


class MergeAdapterArgs(StageArgs):
    """Gives a traced graph the recipes that merge an adapter into its weights."""

    stage = "modelmake.stages.export.adapter:run"

    graph: Bundle
    state: Bundle
    """The trace's description of the model's weights."""
    changes: Bundle
    label: str
