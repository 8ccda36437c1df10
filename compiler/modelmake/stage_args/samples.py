"""The arguments of the stage that reads samples and calibration data."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from modelmake.core.graph.action import StageArgs
from modelmake.core.store.bundle import Bundle

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".webp", ".tif", ".tiff", ".avif", ".heic"),
    *(".ppm", ".pgm"),
)
TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".json", ".parquet", ".txt")
VOCABULARIES = ("tokenizer.json", "vocab*", "*.model", "*.spm", "*.tiktoken")
"""The files, as globs, of which a tokenizer needs one."""
PROCESSORS = "*processor_config.json"
"""The files, as a glob, that configure an image processor or a feature extractor."""
TOKEN_INPUTS = {"input_ids", "attention_mask", "token_type_ids"}
"""The inputs that a tokenizer gives."""
INTERPOLATIONS = ("bilinear", "bicubic", "lanczos", "nearest")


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


class ImageTransform(StageArgs):
    """How to prepare an image. A size is one number, a height and a width, or empty to skip its step."""

    resize: Sequence[int]
    crop: Sequence[int]
    mean: Sequence[float]
    std: Sequence[float]
    interpolation: str

    @classmethod
    def of_timm(cls, settings: Mapping[str, Any]) -> "ImageTransform":
        """The transform that timm evaluates a model with, from its `pretrained_cfg`."""
        crop = list(settings.get("input_size", (3, 224, 224))[1:])
        resize = [int(side / (settings.get("crop_pct") or 0.875)) for side in crop]
        keeps_shape = crop[0] == crop[1] and settings.get("crop_mode") != "squash"
        return cls(
            resize=resize[:1] if keeps_shape else resize,
            crop=crop,
            mean=list(settings.get("mean", (0.485, 0.456, 0.406))),
            std=list(settings.get("std", (0.229, 0.224, 0.225))),
            interpolation=settings.get("interpolation", "bicubic"),
        )


class Reading(StageArgs):
    """How to choose samples, and how to turn texts and images into a model's arrays.

    Texts and images can be read only with a `graph` or an `interface`, which say what the model takes.
    """

    graph: Bundle | None = None
    interface: Bundle | None = None
    """The inputs of a TFLite model, in its source's layout."""
    keys: Mapping[str, str] = {}
    """The column that each keyword, such as `primary_key`, names."""
    preprocessor: Bundle | Path | ImageTransform | None = None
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
