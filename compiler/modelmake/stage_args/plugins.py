"""The arguments of the stages that put plugin nodes into an ONNX model, and verify them."""

from collections.abc import Sequence
from pathlib import Path

from modelmake.core.graph.action import StageArgs
from modelmake.core.store.bundle import Bundle
from modelmake.stage_args.onnx import WeightTable
from modelmake.stage_args.verify import OnnxUnderTest

CONFIG_FILE = "config.yaml"


class ReplacePluginsArgs(StageArgs):
    """Replaces subgraphs with plugin nodes. Most fields are the keywords of `replace_plugins`."""

    stage = "modelmake.stages.plugins.replace:run"

    graph: Bundle
    weights: Sequence[WeightTable]
    """Only the weights that a pattern reads are in the key."""
    plugin_dir: str | None
    config: Path | None = None
    config_label: str = CONFIG_FILE
    include: Sequence[str] | None = None
    exclude: Sequence[str] = ()
    allow_no_match: bool = False
    for_config: bool = False
    """Only the config is wanted, and not the model."""


class PluginsUnderTest(OnnxUnderTest):
    """An ONNX model that has plugin nodes."""

    loader = "modelmake.stages.plugins.verify:PluginArtifact"
    reads_only_the_store = False

    source: Bundle
    """The slot graph before the replacement."""
    record: Bundle
    """The subgraph that each plugin node replaced."""
    weights: Sequence[WeightTable]
    libraries: Sequence[Path]
