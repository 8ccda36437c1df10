"""What the checker knows of an artifact, whatever its format."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol, TypeAlias

from modelmake.runtime.model import Array, TensorSpec, Values
from modelmake.stages.onnx.slots import Dimension

Runner: TypeAlias = Callable[[Values], Values]
"""Gives the outputs in order, and raises if it refuses the inputs."""


@dataclass(frozen=True)
class Interface:
    """The inputs of a model, and what is known of the values that they take."""

    inputs: Sequence[TensorSpec]
    dimensions: Mapping[str, Dimension] = field(default_factory=dict)
    index_limits: Mapping[str, int] = field(default_factory=dict)
    """For each input that indexes a table, the number of rows."""
    implied_sizes: Mapping[tuple[str, int], int] = field(default_factory=dict)
    """The size that a weight demands of an input's axis, though it is declared dynamic."""
    weight_bytes: int = 0


@dataclass(frozen=True)
class Traits:
    """What the way that an output is computed says about how to compare it."""

    precision: str | None = None
    """The narrowest float type on the way to it."""
    random: bool = False
    drops_nan: bool = False
    """An operator on the way, such as Relu, may or may not pass a NaN on."""
    selects: bool = False
    """Its shape may depend on values, as after NonZero."""
    follows_indices: bool = False
    """It depends on the indices that a ranking gives."""
    is_ranked: bool = False
    """It comes straight from TopK."""
    unordered_axis: int | None = None
    """The axis of a TopK that was not asked to sort."""


class Prober(Protocol):
    """Looks inside an artifact, to tell rounding and ties from faults. Used only after a difference."""

    def jittered(self, feeds: Values) -> Iterator[Values]:
        """The outputs of several runs, each rounded differently and with its ties broken differently."""

    def ranked(self, output: str, feeds: Values) -> tuple[Array, Array, int] | None:
        """If `output` is the indices of a ranking: the scores, those indices as ranked, and the axis."""


@dataclass(frozen=True)
class Subject:
    run: Runner
    interface: Interface
    traits: Mapping[str, Traits] = field(default_factory=dict)
    prober: Prober | None = None
