"""Shortens the long lists in a message, such as the 64 inputs of a decoder."""

import re

_LONGEST = 16
_KEPT = 10
# An item has no comma outside brackets, and does not go on past the end of a sentence or a line.
_ITEM = r"(?:\[[^\][\n]*+\]|(?!\. )[^,\n])++"
_SEPARATED = re.compile(rf"({_ITEM}), ")
_RUN = re.compile(rf", ((?:{_ITEM}, ){{{_LONGEST - 1},}})")


def with_short_lists(message: str) -> str:
    """Leave out the middle of each long list. Of items that differ only in numbers, the first is kept."""
    return _RUN.sub(_shortened, message)


def _shortened(run: re.Match[str]) -> str:
    items = _SEPARATED.findall(run[1])
    kinds: dict[str, str] = {}
    for item in items:
        kinds.setdefault(re.sub(r"\d+", "", item), item)
    kept = list(kinds.values())[:_KEPT]
    return f", {', '.join(kept)}, … {len(items) - len(kept)} more …, "
