"""What a lossy artifact may lose, and which of those limits an output misses."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import NamedTuple

from modelmake.core.base.errors import StageError, suggest
from modelmake.stages.verify import channel_limits
from modelmake.stages.verify.cases import Case
from modelmake.stages.verify.channels import OutputChannels
from modelmake.stages.verify.choices import Agreement
from modelmake.stages.verify.compare import floored

MIN_COSINE = 0.99
MIN_AGREEMENT = 0.8
# In a map that is mostly background, losing all the rest would still agree well enough.
_MIN_FOREGROUND = 0.7
_FEWEST_FOREGROUND = 50
_CACHE = re.compile(r"(.*[-/])?(present|past_key_values)([._].*)?")


@dataclass
class Loss:
    """What one output has lost, over all cases so far."""

    is_measure: bool
    """It is floats or pixels, and not choices."""
    class_axis: int | None
    are_scores: bool
    """Its channels compete, as a classifier's do."""
    case: Case
    """The one in which it is furthest from the source."""
    agreement: Agreement
    foreground: Agreement
    """For a map, the agreement where either side has another class than the commonest."""
    channels: OutputChannels = field(default_factory=lambda: OutputChannels(with_moments=True))
    cosine: float = 1.0
    """The lowest of any case."""
    max_error: float = 0.0
    singles: list[tuple[float, float]] = field(default_factory=list)
    """The cosine of one number is only its sign, so such results count as one vector."""


class Miss(NamedTuple):
    what: str
    case: Case
    """One that shows it."""
    keyword: str | None = None
    """The limit that would allow it, if any does."""


@dataclass(frozen=True)
class Limits:
    """None stands for the default."""

    min_cosine: float = MIN_COSINE
    min_agreement: float | None = None
    min_channel_cosine: float | None = None
    judge: Sequence[str] | None = None
    in_16_bits: bool = False
    """The artifact has only narrower floats, which lose far less than integers."""

    def covers(self, output: str) -> bool:
        if self.judge is None:
            return not _CACHE.fullmatch(output)
        return any(_matches(output, pattern) for pattern in self.judge)

    def check_names(self, outputs: Sequence[str]) -> None:
        for pattern in self.judge or ():
            if not any(_matches(output, pattern) for output in outputs):
                raise StageError(
                    f'judge: no output is called "{pattern}".{suggest(pattern, outputs)}\n'
                    f"The outputs are: {', '.join(outputs)}."
                )

    def misses(self, name: str, loss: Loss) -> Iterator[Miss]:
        if loss.cosine < self.min_cosine:
            what = f'output "{name}" has a cosine of {floored(loss.cosine, 6)} with the source'
            yield Miss(f"{what}, and min_cosine is {self.min_cosine}", loss.case, "min_cosine")
        # Whoever lowers min_cosine has accepted a loss, so the other defaults do not apply.
        has_defaults = self.min_cosine >= MIN_COSINE
        if loss.is_measure and (has_defaults or self.min_channel_cosine is not None):
            how = channel_limits.miss(
                name,
                loss.channels,
                self.min_channel_cosine,
                in_16_bits=self.in_16_bits,
                are_scores=loss.are_scores,
            )
            if how:
                yield Miss(how, loss.case, "min_channel_cosine")
        if has_defaults or self.min_agreement is not None:
            yield from self._disagreements(name, loss)

    def _disagreements(self, name: str, loss: Loss) -> Iterator[Miss]:
        least = MIN_AGREEMENT if self.min_agreement is None else self.min_agreement
        kind = "choices" if loss.class_axis is None else "best classes"
        what, rest = f'output "{name}" agrees with the source\'s {kind} in a share of', loss.foreground
        if (share := floored(loss.agreement.share, 4)) < least:
            yield Miss(f"{what} {share}, and min_agreement is {least}", loss.agreement.case, "min_agreement")
        elif least >= MIN_AGREEMENT and rest.total >= _FEWEST_FOREGROUND and rest.share < _MIN_FOREGROUND:
            limit = f"a min_agreement of {MIN_AGREEMENT} or more needs {_MIN_FOREGROUND} there"
            yield Miss(
                f"{what} {floored(rest.share, 4)} outside the background, and {limit}",
                rest.case,
                "min_agreement",
            )


def _matches(output: str, pattern: str) -> bool:
    return output == pattern or fnmatchcase(output, pattern)
