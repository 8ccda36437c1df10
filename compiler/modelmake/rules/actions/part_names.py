"""Finds the names of the parts that a model was merged from.

A graph refers to its parts by position and not by name, so that renaming a part rebuilds nothing.
"""

from collections.abc import Sequence

from modelmake.core.graph.action import Label, Output, output_of
from modelmake.stage_args.merge import MergeArgs


def part_labels(graph: Output) -> dict[str, str]:
    """Each part's name by its position, for errors. For merges within merges: {"1/0": "outer:inner"}."""
    return {position: Label(name).arg for position, name in part_names(graph).items()}


def named_parts(graph: Output, patterns: Sequence[str]) -> dict[str, str]:
    """The names of the parts that `patterns` such as "detector:head" refer to. These go into a key."""
    outermost = {pattern.partition(":")[0] for pattern in patterns if ":" in pattern}
    return {
        position: name for position, name in part_names(graph).items() if name.partition(":")[0] in outermost
    }


def part_names(graph: Output) -> dict[str, str]:
    """The name of every part, by its position."""
    action = graph.action
    if not isinstance(action.args, MergeArgs):
        source = output_of(action.leaves.get("graph") or action.leaves.get("inner.graph"))
        return part_names(source) if source else {}
    count = len(action.args.parts)
    if count == 1:
        return part_names(action.leaves["parts.0"])
    names = {}
    for position in range(count):
        part, label = action.leaves[f"parts.{position}"], action.leaves[f"labels.{position}"]
        names[str(position)] = label.text
        names |= {f"{position}/{inner}": f"{label.text}:{name}" for inner, name in part_names(part).items()}
    return names
