"""The arguments of the stages that import, convert, optimize and link an ONNX model."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypeAlias

from modelmake.core.graph.action import StageArgs
from modelmake.core.store.bundle import Bundle

MODEL_FILE = "model.onnx"

OPSETS = range(11, 29)
"""The opsets that a model can be converted to, up to the newest that ONNX Runtime loads."""
IR_VERSIONS = range(3, 15)

FixedShapes: TypeAlias = Mapping[str, int | Sequence[int]]
"""A size for each dynamic dimension that is named, or a shape for each input that is named."""


class WeightTable(StageArgs):
    """The values of a graph's slots: in `slots` itself, or in the `tensors` that it names."""

    slots: Bundle
    tensors: Bundle | None = None


class ImportArgs(StageArgs):
    """Splits an ONNX file into a slot graph and its weights."""

    stage = "modelmake.stages.onnx.split:run"

    path: Path
    label: str
    sha256: str | None


class RangesArgs(StageArgs):
    """Gives the dynamic dimensions of an imported graph their lowest and highest sizes."""

    stage = "modelmake.stages.onnx.ranges:run"

    graph: Bundle
    ranges: Mapping[str, Sequence[int | None]]


class PartArgs(StageArgs):
    """Takes one part out of a slot graph."""

    stage = "modelmake.stages.onnx.take_part:run"

    graph: Bundle
    name: str
    label: str


class ConvertArgs(StageArgs):
    """Rewrites a slot graph for another opset or IR version."""

    stage = "modelmake.stages.onnx.convert:run"

    graph: Bundle
    opset: int | None
    ir_version: int | None


class OptimizeArgs(StageArgs):
    """Folds constants and fuses nodes in a slot graph, and gives recipes for its new weights."""

    stage = "modelmake.stages.optimize.stage:run"

    graph: Bundle
    table: int
    """The position that the table of derived weights will have."""
    shapes: FixedShapes
    runtime: str | None = None


class LinkArgs(StageArgs):
    """Joins a slot graph and its weights into a model's files."""

    stage = "modelmake.stages.onnx.link:run"
    reads_only_the_store = True

    graph: Bundle
    weights: Sequence[WeightTable]
    metadata: Mapping[str, str] = {}
    external_data: bool | None = None
    extras: Bundle | None = None
    """Files to put beside the model."""
    described: Bundle | None = None
    """More entries for the manifest."""
    file_name: str = MODEL_FILE
    in_parts: bool = True
    """Give each part of the model a file of its own, and not one file for them all."""


class NarrowLinkArgs(LinkArgs):
    """Links a model that keeps a checkpoint's large weights in 16 bits. It is run, and never published."""

    stage = "modelmake.stages.onnx.link:run_narrow"
