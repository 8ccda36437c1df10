"""The keyword `params` of `custom` and `transform`."""

from collections.abc import Mapping
from typing import Any

from modelmake.rules.base.rule import Rule


def checked_params(rule: Rule, params: Mapping[str, Any] | None) -> dict[str, Any]:
    """A copy of the keyword arguments for the user's function, sorted by name."""
    values = {} if params is None else rule.plain("params", rule.expect("params", params, Mapping, "a dict"))
    for key in values:
        if not isinstance(key, str):
            raise rule.error(f"params are keyword arguments, so {key!r} must be a string.")
    return dict(sorted(values.items()))
