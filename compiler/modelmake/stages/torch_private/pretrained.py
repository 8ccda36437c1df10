"""The private names of transformers."""

from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any
from unittest.mock import patch

from modelmake.stages.torch_private.lookup import UnsupportedLibrary, attribute, find


def preload_checkpoint_conversions() -> None:
    """Compile the thousand patterns that the first `from_pretrained` would, once for a fork server."""
    with suppress(UnsupportedLibrary):
        find("transformers.conversion_mapping", "get_checkpoint_conversion_mapping", "preloading")("bert")


def preload_models_package() -> None:
    """Import `transformers.models` without reading all its files again, as `transformers` has just done.

    Both name the same folder to a cached function, but spell it otherwise.
    """
    utilities, name = "transformers.utils.import_utils", "create_import_structure_from_path"
    with suppress(UnsupportedLibrary):
        scan = find(utilities, name, "preloading")
        folder = Path(str(import_module("transformers").__file__)).with_name("models")
        with patch(
            f"{utilities}.{name}", lambda path: scan(folder if path == f"{folder}/__init__.py" else path)
        ):
            import_module("transformers.models")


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
