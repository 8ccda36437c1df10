"""The forms in which one rule hands a model to another."""

from collections.abc import Mapping
from dataclasses import field
from typing import TYPE_CHECKING, TypeAlias

from modelmake.core.base.frozen import frozen
from modelmake.core.graph.action import Extracted, File, Output

if TYPE_CHECKING:
    from modelmake.stage_args.export import Call, ModelSource
    from modelmake.stage_args.measure import ReferenceModel

Companions: TypeAlias = Mapping[str, Output]
"""Files that go beside an artifact, such as a tokenizer's. After a merge, the keys are the parts' names."""
Library: TypeAlias = File | Extracted
"""A shared library of ONNX Runtime custom operators."""


@frozen
class Weights:
    """A table of weights: the values in `slots` itself, or in the `tensors` that it names."""

    slots: Output
    tensors: Output | None = None


@frozen
class Inherited:
    """What an ONNX model hands on to every model that is made from it."""

    samples: Output | None = None
    metadata: Mapping[str, str] = field(default_factory=dict)
    companions: Companions = field(default_factory=dict)
    without_plugins: "OnnxModel | None" = None
    """The model before subgraphs became plugin nodes. It needs no plugin to run."""
    is_quantized_since: bool = False
    """Whether the model has been quantized since then. If not, the two give the same results."""
    libraries: tuple[Library, ...] = ()
    """The libraries that it needs to run."""


@frozen
class OnnxModel:
    """An ONNX model, with its graph and its weights in separate outputs."""

    graph: Output
    weights: tuple[Weights, ...]
    """The tables that the graph's slots refer to by position."""
    linked: Output
    """The model as files, for the stages that need real values."""
    inherited: Inherited = field(default_factory=Inherited)

    @property
    def runnable(self) -> "OnnxModel":
        """The model itself, or its form without plugins if it has some."""
        return self.inherited.without_plugins or self


@frozen
class LoraAdapter:
    """An adapter's folder, its tensors, and the outputs of the stage that reads its config."""

    label: str
    folder: File | Extracted
    tensors: Output
    config: Output
    changes: Output
    base: Output


@frozen
class TorchModel:
    """A PyTorch model: where to load it from, and how to call it."""

    source: "ModelSource"
    call: "Call"
    preload: tuple[str, ...]
    samples: Output | None = None
    companions: Companions = field(default_factory=dict)
    tensors: Output | None = None
    """The tensors of its checkpoint, if it has one."""
    is_torchscript: bool = False
    adapter: LoraAdapter | None = None
    graph: Output | None = None
    """Its ONNX export, which tells what inputs it takes."""


@frozen
class CalledSource:
    """A source that is no model file, such as a PyTorch module, and the modules to import ahead of it."""

    model: "ReferenceModel"
    preload: tuple[str, ...]
