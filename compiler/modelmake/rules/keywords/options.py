"""The keywords that every rule of a model takes as `**options`."""

from collections.abc import Mapping, Sequence

from modelmake.rules.base.rule import Data, RuleOptions
from modelmake.rules.keywords.gates import Gates


class ModelOptions(RuleOptions, total=False):
    """The keywords of every rule that makes a model."""

    samples: Data | Sequence[Data] | None
    """Real inputs to verify with: `.npz` files, texts, images, or "file.py:fn", which yields dicts."""
    atol: float | None
    """The absolute tolerance. By default it follows each output's dtype and scale."""
    rtol: float | None
    """The relative tolerance."""
    verify: bool
    """False publishes the model unchecked."""
    gates: Gates
    """Limits that the model must meet to be published: `Metric`, `Size` and `Latency`."""
    primary_key: str | None
    """The column of the text. It is guessed if only one fits."""
    secondary_key: str | None
    """The column of a pair's second text."""
    question_key: str | None
    """The column of the question, for question answering."""
    context_key: str | None
    """The column of the text that holds the answer."""
    image_key: str | None
    """The column of the image, or of its path. It is guessed if only one fits."""
    preprocessor: object
    """How to prepare texts and images. By default as the model's own files say.

    "hf://owner/name" or a folder, of transformers or timm; a timm model; or a dict such as
    `{"resize": 256, "crop": 224, "mean": [...], "std": [...]}`.
    """


class OnnxOptions(ModelOptions, total=False):
    """The keywords of every rule that makes ONNX."""

    metadata: Mapping[str, object] | None
    """Entries for the model's `metadata_props`."""
    external_data: bool | None
    """Put the weights in `model.onnx.data`. By default that is done from 1 GiB up."""
