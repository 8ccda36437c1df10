"""Models of the transformers library, from the hub or from a `save_pretrained` folder."""

from collections.abc import Mapping
from typing import Any


def saved_class_name(config: Mapping[str, Any]) -> str:
    """The name of the class that a config.json was saved from, or "" if it does not say."""
    name: str = (config.get("architectures") or [""])[0]
    return name
