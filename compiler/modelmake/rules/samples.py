"""The `samples` and `calibration` keywords: real inputs, read once into the store."""

from typing import Any

from modelmake.core.action import Output
from modelmake.rules.declaration import Rule


def samples_input(rule: Rule, keyword: str, value: Any) -> Output | None:
    """Declare the action that reads the samples. Call it from `plan`."""
    if value is None:
        return None
    raise rule.error(f"{keyword} is not supported yet.")
