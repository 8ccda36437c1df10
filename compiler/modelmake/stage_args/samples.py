"""The arguments of the stage that reads samples and calibration data."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypeAlias

from modelmake.core.graph.action import StageArgs
from modelmake.core.store.bundle import Bundle


class FileSamples(StageArgs):
    """Samples in files or folders."""

    label: str | None
    """None for a glob, whose files are each named by their own path."""
    paths: Sequence[Path]


class FunctionSamples(StageArgs):
    """Samples that the user's function yields."""

    label: str
    code: str


class DatasetSamples(StageArgs):
    """The rows of a data set on the hub."""

    label: str
    repository: str
    commit: Bundle


SampleSource: TypeAlias = FileSamples | FunctionSamples | DatasetSamples


class Reading(StageArgs):
    """How to choose samples, and how to turn texts and images into a model's arrays.

    Texts and images can be read only with a `graph` or an `interface`, which say what the model takes.
    """

    graph: Bundle | None = None
    interface: Bundle | None = None
    """The inputs of a TFLite model, in its source's layout."""
    keys: Mapping[str, str] = {}
    """The column that each keyword, such as `primary_key`, names."""
    preprocessor: Bundle | Path | None = None
    is_composite: bool = False
    """The preprocessor is that of one part, which other parts may come before."""
    count: int | None = None
    split: str | None = None
    config: str | None = None


class SamplesArgs(StageArgs):
    """Reads samples into the store."""

    stage = "modelmake.stages.samples:run"

    sources: Sequence[SampleSource]
    reading: Reading | None = None
