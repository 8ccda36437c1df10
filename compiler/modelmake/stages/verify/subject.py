"""The subject of a check: a loaded artifact of any format, with all that the checker knows of it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from modelmake.runtime.tensors import Array, Values
from modelmake.stages.verify.interface import Interface, Runner, Traits
from modelmake.stages.verify.onnx_branches import Branches


class Ranking(NamedTuple):
    """The scores that a TopK, ArgMax or ArgMin is given, and the indices that it picks along `axis`."""

    scores: Array
    indices: Array
    axis: int


class Prober(Protocol):
    """Looks inside an artifact, to tell ties and its kernels' errors from faults."""

    def with_ties_broken(self, feeds: Values) -> Iterator[Values]:
        """The outputs of several runs, each of which chooses otherwise among equal scores."""

    def with_kernel_errors(self, feeds: Values) -> Iterator[Values]:
        """The outputs of runs in which approximated functions, such as Sigmoid, are off by their error."""

    def ranked(self, output: str, feeds: Values) -> Ranking | None:
        """The ranking whose indices `output` is, if there is one."""


@dataclass(frozen=True)
class Subject:
    """A loaded artifact, ready to be compared with its source."""

    run: Runner
    interface: Interface
    traits: Mapping[str, Traits] = field(default_factory=dict)
    prober: Prober | None = None
    branches: Branches | None = None
    """The branches of the artifact's If nodes, if it has any."""
    may_overlap: bool = False
    """Whether it may run in another thread while its source is running."""
    is_native: bool = False
    """Whether the artifact runs in another runtime than its source does."""
