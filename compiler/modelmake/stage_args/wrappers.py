"""The arguments of the stages that call another stage, and add something to it."""

from collections.abc import Sequence
from pathlib import Path

from modelmake.core.graph.action import StageArgs


class WithLibrariesArgs(StageArgs):
    """Has each ONNX Runtime session of a stage load shared libraries of custom operators."""

    stage = "modelmake.stages.onnx.libraries:run"

    inner: StageArgs
    libraries: Sequence[Path]


class UnverifiedSourceArgs(StageArgs):
    """Has the report of a check say that its source is itself unverified."""

    stage = "modelmake.stages.verify.unverified:run"
    is_check = True

    inner: StageArgs
    unverified: Sequence[str]
    """The models, upstream of the artifact, that nothing compared with what they were made from."""
    is_own_file: bool
    """The artifact is compared with the file that it is a copy of."""

    @property
    def reads_only_the_store(self) -> bool:
        return self.inner.reads_only_the_store

    @property
    def loads_stored_models(self) -> bool:
        return self.inner.loads_stored_models


class DatasetNameArgs(StageArgs):
    """Resolves a data set on the hub that is named as a path could be. A failure gives both readings."""

    stage = "modelmake.stages.samples.dataset_name:run"

    inner: StageArgs
    doubt: str
    """The first line of an error, which says that there is no such path."""
