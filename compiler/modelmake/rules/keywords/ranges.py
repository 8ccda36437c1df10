"""The keyword `ranges` of `export` and `onnx_file`, which bounds dynamic dimensions."""

from collections.abc import Mapping
from typing import Any

from modelmake.rules.base.rule import Rule


def checked_ranges(rule: Rule, ranges: Mapping[str, Any] | None) -> dict[str, list[int | None]]:
    """The lowest and the highest size of each dimension that is named."""
    given = rule.expect("ranges", ranges, Mapping, 'a dict like {"seq": (1, 512)}') or {}
    for name, limits in given.items():
        is_pair = isinstance(limits, list | tuple) and len(limits) == 2
        if not is_pair or not all(n is None or (type(n) is int and n >= 0) for n in limits):
            raise rule.error(f'ranges["{name}"] must be (lowest, highest), such as (1, 512), not {limits!r}.')
        low, high = limits
        if high is not None and high <= (low or 0):
            raise rule.error(
                f'ranges["{name}"] is {tuple(limits)}, but the highest size must be above the lowest.\n'
                "Declare a dimension that has one size with a number."
            )
    return {str(name): list(limits) for name, limits in given.items()}
