"""The handles that rules files pass around, and what a target offers to the rules that use it."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeAlias

from modelmake.core.base.frozen import frozen
from modelmake.core.graph.action import Output
from modelmake.core.settings.options import Level

if TYPE_CHECKING:
    from modelmake.rules.declaration import Rule


@frozen
class Weights:
    """Where a graph's slots get their values: from `slots` itself, or from the `tensors` that it names."""

    slots: Output
    tensors: Output | None = None

    def as_input(self) -> dict[str, Output | None]:
        """What reaches a stage as a `link.Table`."""
        return {"slots": self.slots, "tensors": self.tensors}


@frozen
class OnnxModel:
    """An ONNX model as graph stages take it, with its graph and its weights apart."""

    graph: Output
    weights: tuple[Weights, ...]
    """The tables that the graph's slots refer to by position."""
    linked: Output
    """The model as files, for the stages that need real values."""
    samples: Output | None = None
    metadata: Mapping[str, str] = field(default_factory=dict)
    without_plugins: "OnnxModel | None" = None
    """The model before subgraphs became plugin nodes. It computes the same, and runs anywhere."""


@frozen
class TorchModel:
    """A PyTorch model as an exporter takes it: in a stage, `export.prepare.prepare(job, args, call)`."""

    args: dict[str, Any]
    call: dict[str, Any]
    preload: tuple[str, ...]
    samples: Output | None = None
    companions: Output | None = None
    """Files that go beside an artifact, such as a tokenizer's."""


@frozen
class Artifact:
    """What a target has. A rule depends only on the parts that it uses."""

    files: Output
    checks: Mapping[Level, Output] = field(default_factory=dict)
    onnx: OnnxModel | None = None
    torch: TorchModel | None = None
    """Take it through `Rule.torch_model`."""
    is_model: bool = False
    """`files` has a model file first."""
    plugins: "tuple[str | TargetFile, ...]" = ()
    """What has to be loaded before the model: paths in the workspace, or files of other targets."""


@dataclass(frozen=True, eq=False)
class Target:
    """A declared target. Pass it to another rule as a source."""

    name: str
    rule: "Rule" = field(repr=False)
    plan: Callable[[], Artifact] = field(repr=False)
    """Declares its actions. It is called after every rules file has run, so a source may come later."""

    def file(self, name: str | os.PathLike[str]) -> "TargetFile":
        """One of the files that this target makes, for use wherever a path to data is accepted."""
        return TargetFile(self, os.fspath(name))


@dataclass(frozen=True)
class TargetFile:
    """A file, or a folder, among a target's outputs."""

    target: Target
    name: str


Data: TypeAlias = str | os.PathLike[str] | TargetFile
"""A path, a URL, `hf://owner/name/file`, or `target.file(...)`."""

Source: TypeAlias = Target | Data
"""A target, a target's name, or the location of a model."""
