"""The private names of transformers."""

from contextlib import suppress
from typing import Any

from modelmake.stages.torch_private.lookup import UnsupportedLibrary, attribute, find


def preload_checkpoint_conversions() -> None:
    """Compile the thousand patterns that the first `from_pretrained` would, once for a fork server."""
    with suppress(UnsupportedLibrary):
        find("transformers.conversion_mapping", "get_checkpoint_conversion_mapping", "preloading")("bert")


def expert_steps(experts: Any) -> tuple[Any, Any]:
    """The gate between the two layers of a module of experts, and the norm after them if it has one."""
    feature = "exporting a mixture of experts"
    has_norm = getattr(experts, "has_post_expert_norm", False)
    norm = attribute(experts, "_apply_post_expert_norm", feature, "transformers") if has_norm else None
    return attribute(experts, "_apply_gate", feature, "transformers"), norm


def classes_by_config(auto_class: object) -> Any:
    """The mapping from a config's class to the model classes that an `AutoModel…` class picks among."""
    return attribute(auto_class, "_model_mapping", "choosing a model's class for task=", "transformers")


def takes_dynamic_cache(kind: object) -> bool:
    """Whether `generate` gives this model class a `DynamicCache`."""
    feature = "exporting a decoder with its cache"
    return bool(attribute(kind, "_supports_default_dynamic_cache", feature, "transformers")())
