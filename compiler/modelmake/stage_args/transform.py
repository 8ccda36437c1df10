"""The arguments of the stages that run the user's function on an ONNX model, and check what replaces one."""

from collections.abc import Mapping, Sequence
from typing import Any

from modelmake.core.graph.action import StageArgs
from modelmake.core.store.bundle import Bundle
from modelmake.stage_args.onnx import WeightTable
from modelmake.stage_args.verify import OnnxReference


class TransformArgs(StageArgs):
    """Calls `function(model, **params)` on each part of a model."""

    stage = "modelmake.stages.transform.stage:run"

    graph: Bundle
    weights: Sequence[WeightTable] | None
    """None hides the weights' values from the function."""
    table: int
    """The position that the table of the result's own weights will have."""
    function: str
    params: Mapping[str, Any]
    metadata: Mapping[str, str]


class InheritArgs(StageArgs):
    """Gives an imported graph the dimension ranges of its reference, and marks it if both generate."""

    stage = "modelmake.stages.transform.inheritance:run"

    graph: Bundle
    source: Bundle


class InheritSamplesArgs(StageArgs):
    """Makes the samples of the graph `source` into those of `graph`, whose inputs may differ."""

    stage = "modelmake.stages.transform.samples:run"

    graph: Bundle
    source: Bundle
    samples: Bundle


class PairedReference(OnnxReference):
    """An ONNX model whose inputs and outputs may have other names than those of the artifact's `graph`."""

    loader = "modelmake.stages.transform.reference:Paired"

    graph: Bundle
    is_transformed: bool
    """The artifact was made from it by `transform`, and is not a file that was made elsewhere."""


class FunctionReference(OnnxReference):
    """The user's `function(run_source, **inputs)`, which gives the outputs of the artifact's `graph`."""

    loader = "modelmake.stages.transform.reference:Function"
    reads_only_the_store = False

    graph: Bundle
    function: str
