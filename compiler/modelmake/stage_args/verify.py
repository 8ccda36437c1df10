"""The arguments of the stages that verify a model."""

from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

from modelmake.core.graph.action import StageArgs
from modelmake.core.store.bundle import Bundle

MIN_COSINE = 0.99
"""The default of `min_cosine`."""
MAX_KL = 1.0
"""The default of `max_kl`."""


class Reference(StageArgs):
    """The source that an artifact is compared with."""

    loader: ClassVar[str]
    """The class or function that makes a callable model from `(job, reference)`, as "module:name"."""


class StoredReference(Reference):
    """A source that is a model in the store, so that its size is known."""

    model: Bundle


class OnnxReference(StoredReference):
    """Another ONNX model, with the same inputs and outputs."""

    loader = "modelmake.stages.verify.reference:ModelReference"

    libraries: Sequence[Path] = ()
    """Shared libraries of ONNX Runtime custom operators."""

    @property
    def reads_only_the_store(self) -> bool:
        return not self.libraries


class ModelUnderTest(StageArgs):
    """The artifact to verify."""

    loader: ClassVar[str]
    """The subclass of `ArtifactUnderTest` that is made from `(job, artifact)`, as "module:Class"."""

    model: Bundle


class OnnxUnderTest(ModelUnderTest):
    """An ONNX model, and the slot graph that it was linked from."""

    loader = "modelmake.stages.verify.onnx_artifact:OnnxArtifact"
    reads_only_the_store = True

    graph: Bundle
    may_overflow: bool = False
    """Its integers overflow on some processors. There the check has slower kernels stand in."""


class NativeUnderTest(ModelUnderTest):
    """A model in a runtime's own format. `graph` and `origin` are of its ONNX source, if it has one."""

    graph: Bundle | None = None
    """The slot graph, which tells what values the inputs may hold."""
    origin: Bundle | None = None
    """The linked model, whose runs tell rounding and ties from faults."""


class QualityLimits(StageArgs):
    """The limits on what a lossy model may lose. None stands for the check's default."""

    min_cosine: float | None = None
    min_agreement: float | None = None
    min_channel_cosine: float | None = None
    max_kl: float | None = None
    judge: Sequence[str] | None = None
    in_16_bits: bool = False
    """The model has only narrower floats, which lose far less than integers."""

    def keywords(self) -> list[str]:
        """The names of the limits that the rule sets."""
        names = ("min_cosine", "min_agreement", "min_channel_cosine", "max_kl", "judge")
        return [name for name in names if getattr(self, name) is not None]


class CheckArgs(StageArgs):
    """The arguments that both levels of verification take."""

    is_check = True

    artifact: ModelUnderTest
    samples: Bundle | None = None
    inherited: bool = False
    """The samples come from a source target, and not from this target's own keyword."""
    calibration: Bundle | None = None
    """The data to use if there are no samples."""

    @property
    def reads_only_the_store(self) -> bool:
        return self.artifact.reads_only_the_store


class QuickCheckArgs(CheckArgs):
    """Checks an artifact's graph, and runs it once."""

    stage = "modelmake.stages.verify.quick:run"


class FullCheckArgs(CheckArgs):
    """Compares an artifact with its source."""

    stage = "modelmake.stages.verify.full:run"

    reference: Reference
    atol: float | None = None
    rtol: float | None = None
    limits: QualityLimits | None = None
    """Limits take the place of the default tolerances."""

    @property
    def reads_only_the_store(self) -> bool:
        return self.artifact.reads_only_the_store and self.reference.reads_only_the_store

    @property
    def loads_stored_models(self) -> bool:
        return self.artifact.reads_only_the_store or self.reference.reads_only_the_store
