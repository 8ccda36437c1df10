"""The base class of the judges of an artifact's values, and the error that they raise for wrong ones."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

from modelmake.core.base.errors import DamageError, StageError
from modelmake.runtime.tensors import Array, Values
from modelmake.stages.verify.cases import Case
from modelmake.stages.verify.interface import Traits

LOSS_REMEDY = "Leave such layers out with exclude=, or use a wider mode."
UNSTEADY_SOURCE = (
    "The source gives another result each time that it runs, and the artifact does not.\n"
    "An export freezes state, and the random numbers of Python and numpy."
)


class Mismatch(StageError):
    """The artifact and the source disagree on `case`; or `over_all` cases, of which that is an example."""

    def __init__(
        self, what: str, case: Case, *details: str, remedy: str = "", over_all: bool = False
    ) -> None:
        where = f"over all cases, such as {case}" if over_all else f"on {case}"
        super().__init__("\n  ".join([what, where, *details]))
        self.case = case
        self.remedy = remedy
        self.actual: Values | None = None
        """The artifact's outputs for `case`, if they are at hand."""
        self.output = ""


def without_real_data(report: dict[str, Any]) -> dict[str, Any]:
    """The report on a lossy artifact, for a check that had no samples."""
    reason = "there is no real data, so its figures are from seeded inputs; give `samples`"
    return report | {"status": "quality not checked", "reason": reason}


def values_at(at: tuple[Any, ...], actual: Array, expected: Array) -> str:
    """The line of a mismatch that shows one element of both sides."""
    place = f"at [{','.join(map(str, at))}] " if at else ""
    return f"{place}the artifact gives {actual[at]!s} and the source {expected[at]!s}"


class Judge(ABC):
    """Decides on the values of outputs whose dtypes and shapes agree."""

    takes_extremes = True
    """Whether the judge wants cases with extreme values."""

    def __init__(self) -> None:
        self.doubts: list[str] = []
        """The reasons why the check is inconclusive, each with its remedy. `conclude` adds to them."""

    def counts(self, case: Case) -> bool:
        """Whether the judge compares the values of this case."""
        return True

    def covers(self, output: str) -> bool:
        """Whether the judge compares the values of this output."""
        return True

    @abstractmethod
    def judge(self, case: Case, name: str, actual: Array, expected: Array, traits: Traits) -> None:
        """Raise `Mismatch`, or take note of the result."""

    @abstractmethod
    def excuses_shape(self, case: Case, name: str, actual: Array, expected: Array, traits: Traits) -> bool:
        """Whether an output whose shape depends on values may have another shape than `expected`."""

    @abstractmethod
    def conclude(self) -> dict[str, Any]:
        """The report's `status`, `summary` and figures. It may raise `Mismatch` too."""


def located(source: Any, feeds: Values, artifact: Path) -> str | None:
    """The place at which the artifact first diverges from its source, if the source can tell."""
    if not hasattr(source, "locate"):
        return None
    try:
        place: str | None = source.locate(feeds, artifact)
    except DamageError:
        raise
    except Exception as error:  # The mismatch is the news, and must not be lost to a failed search.
        print(f"Could not find where the two diverge: {type(error).__name__}: {error}")
        return None
    return place and "  " + place.strip()
