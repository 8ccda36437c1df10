"""The forms in which one rule hands a model to another."""

from collections.abc import Mapping
from dataclasses import field
from typing import TYPE_CHECKING

from modelmake.core.base.frozen import frozen
from modelmake.core.graph.action import Output

if TYPE_CHECKING:
    from modelmake.stage_args.export import Call, ModelSource


@frozen
class Weights:
    """A table of weights: the values in `slots` itself, or in the `tensors` that it names."""

    slots: Output
    tensors: Output | None = None


@frozen
class OnnxModel:
    """An ONNX model, with its graph and its weights in separate outputs."""

    graph: Output
    weights: tuple[Weights, ...]
    """The tables that the graph's slots refer to by position."""
    linked: Output
    """The model as files, for the stages that need real values."""
    samples: Output | None = None
    metadata: Mapping[str, str] = field(default_factory=dict)
    without_plugins: "OnnxModel | None" = None
    """The model before subgraphs became plugin nodes. It gives the same results, and needs no plugin."""


@frozen
class TorchModel:
    """A PyTorch model: where to load it from, and how to call it."""

    source: "ModelSource"
    call: "Call"
    preload: tuple[str, ...]
    samples: Output | None = None
    companions: Output | None = None
    """Files that go beside an artifact, such as a tokenizer's."""
    tensors: Output | None = None
    """The tensors of its checkpoint, if it has one."""
    is_torchscript: bool = False
