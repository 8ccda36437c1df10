"""The arguments of the stages that lay out a package, and verify it."""

from collections.abc import Mapping, Sequence
from typing import Literal, TypeAlias

from modelmake.core.graph.action import StageArgs
from modelmake.core.store.bundle import Bundle
from modelmake.stage_args.engines import EngineUnderTest
from modelmake.stage_args.onnx import WeightTable
from modelmake.stage_args.verify import OnnxUnderTest

Format: TypeAlias = Literal["optimum", "transformers.js", "onnxruntime-genai", "triton"]
Archive: TypeAlias = Literal["tar.gz", "zip"]


class PackageSource(StageArgs):
    """One model to package. Unless it is an `OnnxPackageSource`, it is an engine."""

    label: str
    files: Bundle
    """All of its files: the model's own, and its config, tokenizer and preprocessor."""
    checkpoints: Sequence[Bundle] = ()
    """The checkpoints and adapters that it was made from, which its variants must share."""


class OnnxPackageSource(PackageSource):
    """An ONNX model, which is linked again under the names that the client wants."""

    graph: Bundle
    weights: Sequence[WeightTable]
    metadata: Mapping[str, str]
    linked: Bundle


class PackageArgs(StageArgs):
    """Lays out a model, or its variants, as a client loads it."""

    stage = "modelmake.stages.package.stage:run"

    name: str
    sources: Sequence[PackageSource]
    format: Format
    archive: Archive | None
    external_data: bool | None


class PackageCheckArgs(StageArgs):
    """Runs each graph of a package. At the level "full", it must give its source's outputs."""

    stage = "modelmake.stages.package.verify:run"

    level: str
    package: Bundle
    sources: Sequence[OnnxUnderTest | EngineUnderTest]
    samples: Sequence[Bundle | None]
    """The real inputs of each source."""
    inherited: bool = True
    """The samples come from the sources, and not from the package's own keyword."""
