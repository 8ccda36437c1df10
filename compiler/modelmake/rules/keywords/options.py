"""The keywords that every rule of a model takes as `**options`."""

from collections.abc import Mapping, Sequence

from modelmake.rules.base.rule import Data, RuleOptions


class ModelOptions(RuleOptions, total=False):
    """The keywords of every rule that makes a model."""

    samples: Data | Sequence[Data] | None
    """Real inputs to verify with: `.npz` files, or "file.py:fn", which yields dicts of arrays."""
    atol: float | None
    """The absolute tolerance. By default it follows each output's dtype and scale."""
    rtol: float | None
    """The relative tolerance."""
    verify: bool
    """False publishes the model unchecked."""


class OnnxOptions(ModelOptions, total=False):
    """The keywords of every rule that makes ONNX."""

    metadata: Mapping[str, object] | None
    """Entries for the model's `metadata_props`."""
    external_data: bool | None
    """Put the weights in `model.onnx.data`. By default that is done from 1 GiB up."""
