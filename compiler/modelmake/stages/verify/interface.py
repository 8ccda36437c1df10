"""Describes a model to the checker, whatever its format: its inputs, and how its outputs are computed."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from modelmake.runtime.tensors import TensorSpec, Values
from modelmake.stages.onnx.slots import Dimension

Runner: TypeAlias = Callable[[Values], Values]
"""Gives the outputs in order, and raises if it refuses the inputs."""
Shapes: TypeAlias = dict[str, tuple[int, ...]]


class CostEstimate(NamedTuple):
    """The estimated cost of a run on inputs of certain shapes."""

    operations: float
    largest_bytes: float
    """The size of its largest tensor."""
    is_defined: bool = True
    """False if a pooling window is larger than its input. ONNX Runtime lets that pass, and others do not."""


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
    moderate_inputs: frozenset[str] = frozenset()
    """Inputs that get no extreme values, as those that decide a tensor's size or a loop's length."""
    estimate_cost: Callable[[Shapes], CostEstimate] | None = None


@dataclass(frozen=True)
class Traits:
    """Properties of an output's computation that decide how it is compared."""

    shape: tuple[int | str | None, ...] | None = None
    """The declared shape. An axis is a name only if its length follows that of an input's."""
    precision: str | None = None
    """The narrowest float type on the way to it."""
    last_operator: str | None = None
    """The operator that computes the output, leaving out those that only move or round its elements."""
    random: bool = False
    drops_nan: bool = False
    """An operator on the way, such as Relu, may or may not pass a NaN on."""
    periodic: bool = False
    """A sine is on the way, which makes anything of the rounding of a large number."""
    selects: bool = False
    """Whether the shape may depend on values, as after NonZero."""
    picks_rows: bool = False
    """Whether the output may keep only some of a list, as a detector's does after NonMaxSuppression."""
    follows_indices: bool = False
    """Whether the output depends on the indices that a ranking gives."""
    is_reordered: bool = False
    """A TopK has put its rows in order, and no layer has mixed them since."""
    is_ranked: bool = False
    """Whether the output comes straight from TopK."""
    unordered_axis: int | None = None
    """The axis of a TopK that was not asked to sort."""
