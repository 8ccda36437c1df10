"""The time that a build spent on imports, for the page's timeline."""

from collections.abc import Sequence
from typing import Any

from modelmake.rules.base.preload import LIBRARIES


def import_spans(imports: Sequence[tuple[Sequence[str], float, float]]) -> list[dict[str, Any]]:
    """A span for each list of modules, less the part of it that a shorter list's span shows."""
    spans: list[dict[str, Any]] = []
    for modules, start, end in imports:
        before = [
            each for each in imports if len(each[0]) < len(modules) and modules[: len(each[0])] == each[0]
        ]
        shown = max((len(prefix) for prefix, _, _ in before), default=0)
        start = max([start, *(min(until, end) for _, _, until in before)])
        libraries = dict.fromkeys(LIBRARIES[module] for module in modules[shown:] if module in LIBRARIES)
        spans.append({"libraries": ", ".join(libraries) or "modelmake", "start": start, "end": end})
    return sorted((span for span in spans if span["end"] > span["start"]), key=lambda span: span["start"])
