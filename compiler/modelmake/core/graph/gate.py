"""A gate: a limit that the user sets on a figure, and that a target must meet before it is published."""

from collections.abc import Callable, Mapping
from dataclasses import field
from typing import Any, Literal, NotRequired, TypeAlias, TypedDict

from modelmake.core.base.frozen import frozen
from modelmake.core.graph.action import Output
from modelmake.core.store.bundle import Bundle

GateKind: TypeAlias = Literal["metric", "size", "latency"]
GateStatus: TypeAlias = Literal["passed", "failed", "inconclusive", "not run", "skipped"]


class Verdict(TypedDict):
    """How a target fared at one gate, as `--json` and the manifest give it."""

    kind: GateKind
    name: str
    status: GateStatus
    summary: str
    """A sentence with the figure, the limit and the baseline's figure."""
    value: float | None
    data: NotRequired[str]
    """The name of what a metric was measured on."""
    baseline: NotRequired[Mapping[str, Any]]
    """Its `name` and its `value`."""
    spread: NotRequired[list[float]]
    speedup: NotRequired[float]
    speedup_spread: NotRequired[list[float]]


@frozen
class Gate:
    """The figures that a gate needs, and the function that holds them to its limits.

    Judging is no action, so a new limit runs nothing.
    """

    kind: GateKind
    name: str
    limits: str
    """All that `judge` goes by besides the figures, for telling whether a declaration has changed."""
    figures: Mapping[str, Output]
    judge: Callable[[Mapping[str, Bundle]], Verdict] = field(compare=False)
    explaining: Mapping[str, Output] = field(default_factory=dict)
    """Further figures, which are measured only to explain a failure."""
    evidence: Output | None = None
    """Files to keep beside a rejected model. They may be made from any of the figures."""
    remedy: str = ""

    @property
    def is_local(self) -> bool:
        """Whether its verdict holds for this machine only, and so goes into no manifest."""
        return any(figure.action.is_timed for figure in self.figures.values())
