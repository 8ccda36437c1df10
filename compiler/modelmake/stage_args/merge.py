"""The arguments of the stages that merge ONNX models."""

from collections.abc import Sequence
from typing import TypeAlias

from modelmake.core.graph.action import StageArgs
from modelmake.core.store.bundle import Bundle
from modelmake.stage_args.verify import Reference

PartValue: TypeAlias = tuple[int, str | None]
"""A part's position, and the name of one of its values. Without a name, the stage chooses the value."""
Link: TypeAlias = tuple[PartValue, PartValue | str]
"""A part's input, and what feeds it: another part's value, or the name of an input of the composite."""
ChosenOutput: TypeAlias = tuple[str | None, tuple[int | None, str | None]]
"""An output's new name, if any, and its `PartValue`. Without a position, the stage finds the part."""


class MergeArgs(StageArgs):
    """Joins slot graphs into one."""

    stage = "modelmake.stages.merge:run"

    parts: Sequence[Bundle]
    labels: Sequence[str]
    tables: Sequence[Sequence[int]]
    """For each part, the positions of its weight tables among those of the composite."""
    prefixes: Sequence[str]
    prefix_io: bool
    order: Sequence[int]
    """The positions of the parts, each after those that feed it."""
    links: Sequence[Link]
    outputs: Sequence[ChosenOutput] | None


class MergeSamplesArgs(StageArgs):
    """Makes samples for a composite from the samples of each part."""

    stage = "modelmake.stages.merge.samples:run"

    graph: Bundle
    wiring: Bundle
    samples: Sequence[Bundle | None]


class PartsReference(Reference):
    """The parts of a composite, run in turn."""

    loader = "modelmake.stages.merge.reference:load"
    reads_only_the_store = True

    parts: Sequence[Bundle]
    wiring: Bundle
