"""The references of a config's `auto_map` that lead to another repository: "owner/name--module.Class"."""

import re
from collections.abc import Callable
from typing import Any

_REFERENCE = re.compile(r"(.+?)--(.+)")


def repositories(config: dict[str, Any]) -> list[str]:
    """The repositories that a config, or one nested in it, takes code from."""
    found: set[str] = set()

    def note(repository: str, reference: str) -> str:
        found.add(repository)
        return reference

    rewritten(config, note)
    return sorted(found)


def rewritten(value: Any, rewrite: Callable[[str, str], str], *, in_map: bool = False) -> Any:
    """A copy of a config, with each such reference replaced by `rewrite(repository, "module.Class")`."""
    if isinstance(value, dict):
        return {k: rewritten(item, rewrite, in_map=in_map or k == "auto_map") for k, item in value.items()}
    if isinstance(value, list):
        return [rewritten(item, rewrite, in_map=in_map) for item in value]
    match = _REFERENCE.fullmatch(value) if in_map and isinstance(value, str) else None
    return rewrite(match[1], match[2]) if match else value
