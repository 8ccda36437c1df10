"""Finds the names of the parts that a model was merged from.

They are in no graph, so that renaming a part rebuilds nothing. A graph knows its parts by position.
"""

from collections.abc import Sequence

from modelmake.core.graph.action import Label, Output, output_of


def part_labels(graph: Output) -> dict[str, Label]:
    """Each part's name by its position, for errors. For merges within merges: {"1/0": "outer:inner"}."""
    return {position: Label(name) for position, name in _names(graph).items()}


def named_parts(graph: Output, patterns: Sequence[str]) -> dict[str, str]:
    """Only the parts that `patterns` such as "detector:head" speak of, since these go into a key."""
    outermost = {pattern.partition(":")[0] for pattern in patterns if ":" in pattern}
    return {position: name for position, name in _names(graph).items() if name.partition(":")[0] in outermost}


def _names(graph: Output) -> dict[str, str]:
    action = graph.action
    if not action.stage.endswith("onnx.merge:run"):
        source = output_of(action.leaves.get("graph"))
        return _names(source) if source else {}
    assert isinstance(action.args, dict)
    parts = action.args["parts"]
    if len(parts) == 1:
        return _names(parts[0])
    names = {}
    for position, (part, label) in enumerate(zip(parts, action.args["labels"], strict=True)):
        names[str(position)] = label.text
        names |= {f"{position}/{inner}": f"{label.text}:{name}" for inner, name in _names(part).items()}
    return names
