"""Tells from a config whether a model generates with a standard key-value cache."""

import inspect
from typing import Any

from transformers import cache_utils

from modelmake.core.base.errors import StageError
from modelmake.stages import torch_private

_KEYS_AND_VALUES = (cache_utils.DynamicLayer, cache_utils.DynamicSlidingWindowLayer)


def require_standard_cache(config: Any, kind: Any) -> None:
    """Refuse the model class `kind` unless each layer caches keys and values, or nothing."""
    if problem := cache_problem(config, kind):
        remedy = (
            'Export its encoder with task="feature-extraction", or declare a method and its inputs='
            if config.is_encoder_decoder
            else 'Export it without a cache, with task="text-generation"'
        )
        raise StageError(
            f"{kind.__name__} ({config.model_type}) cannot be exported with a key-value cache: "
            f"{problem}.\n{remedy}."
        )


def cache_problem(config: Any, kind: Any) -> str | None:
    """What keeps the model class `kind` from using a standard cache, if anything does."""
    if not hasattr(kind, "generate"):
        return "it does not generate"
    if other := _other_layer_types(config):
        return f"its {' and '.join(other)} layers keep another kind of state"
    if not torch_private.takes_dynamic_cache(kind):
        return "it keeps a kind of state of its own"
    if not {"cache", "past_key_values"} & inspect.signature(kind.forward).parameters.keys():
        return "it takes no cache"
    return None


def _other_layer_types(config: Any) -> list[str]:
    """The types of the decoder's layers for which transformers caches more than keys and values."""
    types = getattr(config.get_text_config(decoder=True), "layer_types", None) or ()
    layers = cache_utils.DYNAMIC_LAYER_TYPE_MAPPING
    # Layers with no attention, such as "mlp", have no entry.
    return sorted(
        name
        for name in set(types) & layers.keys()
        if layers[name] not in (*_KEYS_AND_VALUES, cache_utils.DummyLayer)
    )
