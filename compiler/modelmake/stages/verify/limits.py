"""The limits on the loss of a lossy artifact, and the test of an output against them."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import NamedTuple

from modelmake.core.base.errors import StageError, suggest
from modelmake.stage_args.verify import MIN_COSINE
from modelmake.stages.verify.cases import Case
from modelmake.stages.verify.channel_limits import ChannelLimit
from modelmake.stages.verify.channels import OutputChannels
from modelmake.stages.verify.choices import Agreement, BestClasses
from modelmake.stages.verify.classifiers import Classes, Evidence
from modelmake.stages.verify.compare import floored

MIN_AGREEMENT = 0.8
# In a map that is mostly background, losing all the rest would still agree well enough.
_MIN_FOREGROUND = 0.7
_FEWEST_FOREGROUND = 50
# A decoder's key-value cache, as transformers, Optimum and ONNX Runtime name it, after any prefix of a merge.
_CACHE = re.compile(
    r"""(.*[-/])?(
        past_key_values([._].*)?
        | present[._]\d+[._]((de|en)coder[._])?(key|value)
        | present_(key|value)_(self|cross)_\d+
    )""",
    re.VERBOSE,
)


@dataclass
class Loss:
    """The loss of one output, over all cases so far."""

    is_measure: bool
    """True for floats and pixels, and False for labels, indices and flags."""
    classes: Classes | None
    """Where a float output may hold classes, if its best class is compared."""
    is_ranked: bool
    """Whether the output comes straight from TopK."""
    case: Case
    """The case in which it is furthest from the source."""
    agreement: Agreement
    foreground: Agreement
    """For a map, the agreement where either side has another class than the commonest."""
    channels: OutputChannels = field(default_factory=lambda: OutputChannels(with_moments=True))
    best_classes: BestClasses = field(default_factory=BestClasses)
    counts_choices: bool = True
    """False once its best class has turned out to be no choice."""
    cosine: float = 1.0
    """The lowest of any case."""
    max_error: float = 0.0
    singles: list[tuple[float, float]] = field(default_factory=list)
    """The artifact's and the source's results that are one number, whose cosine would only be a sign."""

    @property
    def has_choices(self) -> bool:
        return self.counts_choices and self.agreement.total > 0

    @property
    def is_classifier(self) -> bool:
        return self.classes is not None and self.classes.evidence >= Evidence.LIKELY

    @property
    def are_scores(self) -> bool:
        """Whether the output's channels compete, as a classifier's do."""
        return self.is_classifier or self.is_ranked


class Miss(NamedTuple):
    """One way in which an output fails."""

    what: str
    case: Case
    """A case that shows it."""
    keyword: str | None = None
    """The limit that would allow it, if any does."""


@dataclass(frozen=True)
class Limits:
    """The keywords of a lossy target. None stands for the default."""

    min_cosine: float = MIN_COSINE
    min_agreement: float | None = None
    min_channel_cosine: float | None = None
    judge: Sequence[str] | None = None
    in_16_bits: bool = False
    """The artifact has only narrower floats, which lose far less than integers."""

    @property
    def accepts_loss(self) -> bool:
        """Whether `min_cosine` has been lowered, which turns the other defaults off."""
        return self.min_cosine < MIN_COSINE

    def covers(self, output: str) -> bool:
        """Whether the limits apply to this output."""
        if self.judge is None:
            return not _CACHE.fullmatch(output)
        return any(_matches(output, pattern) for pattern in self.judge)

    def check_names(self, outputs: Sequence[str]) -> None:
        """Raise if a pattern in `judge` matches no output."""
        for pattern in self.judge or ():
            if not any(_matches(output, pattern) for output in outputs):
                raise StageError(
                    f'judge: no output is called "{pattern}".{suggest(pattern, outputs)}\n'
                    f"The outputs are: {', '.join(outputs)}."
                )

    def misses(self, name: str, loss: Loss, resolution: float) -> Iterator[Miss]:
        """The limits that an output misses. The default for channels allows an error up to `resolution`."""
        if loss.cosine < self.min_cosine:
            what = f'output "{name}" has a cosine of {floored(loss.cosine, 6)} with the source'
            yield Miss(f"{what}, and min_cosine is {self.min_cosine}", loss.case, "min_cosine")
        has_defaults = not self.accepts_loss
        if loss.is_measure and (has_defaults or self.min_channel_cosine is not None):
            limit = ChannelLimit(self.min_channel_cosine, self.in_16_bits, loss.are_scores, resolution)
            if how := limit.violation(name, loss.channels):
                yield Miss(how, loss.case, "min_channel_cosine")
        if loss.has_choices and (has_defaults or self.min_agreement is not None):
            yield from self._disagreements(name, loss)

    def _disagreements(self, name: str, loss: Loss) -> Iterator[Miss]:
        least = MIN_AGREEMENT if self.min_agreement is None else self.min_agreement
        kind = "choices" if loss.classes is None else "best classes"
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
