"""The judge of lossy artifacts, such as quantized ones, which need only stay close to their source."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import Any, Protocol

import numpy as np

from modelmake.runtime.arrays import flattened
from modelmake.runtime.tensors import Array, Values, is_float
from modelmake.stages.verify import channel_limits, choices, classifiers, compare
from modelmake.stages.verify.cases import Case
from modelmake.stages.verify.choices import Agreement
from modelmake.stages.verify.classifiers import Evidence
from modelmake.stages.verify.compare import Tolerance, floored
from modelmake.stages.verify.exact import ExactJudge
from modelmake.stages.verify.interface import Traits
from modelmake.stages.verify.judge import LOSS_REMEDY, Judge, Mismatch, values_at, without_real_data
from modelmake.stages.verify.limits import Limits, Loss, Miss
from modelmake.stages.verify.padding import real_tokens
from modelmake.stages.verify.subject import Ranking

# An image has more shades than a map of labels has classes.
_FEWEST_SHADES = 32
_MOST_MISSES = 4
_KEPT_CASES = 16
_NOTHING_JUDGED = "no output was held to the limits; give `judge` the outputs to compare"
_NO_CHOICES = (
    "min_agreement is set, but no output has choices or the scores of classes; "
    "give min_channel_cosine in its place"
)


class Ranker(Protocol):
    """Gives the source's scores behind an output of indices."""

    def ranked(self, output: str, feeds: Values) -> Ranking | None: ...


class QualityJudge(Judge):
    """Adds up what each output loses over all cases, and then holds that to the limits."""

    takes_extremes = False

    def __init__(
        self,
        limits: Limits,
        tolerance: Tolerance,
        *,
        has_samples: bool,
        ranker: Ranker | None = None,
        remedy: str = "",
    ) -> None:
        super().__init__()
        self._limits = limits
        self._bounds = None if tolerance.is_default else ExactJudge(tolerance)
        self._has_samples = has_samples
        self._ranker = ranker
        self._remedy = remedy or LOSS_REMEDY
        self._outputs: dict[str, Loss] = {}
        self.first_cases: list[Case] = []
        """The first few cases that were held to the limits."""

    def counts(self, case: Case) -> bool:
        """Whether the case is held to the limits. A resized or altered sample need only be finite."""
        return case.is_real == self._has_samples and not case.is_altered

    def covers(self, output: str) -> bool:
        return self._limits.covers(output)

    def judge(self, case: Case, name: str, actual: Array, expected: Array, traits: Traits) -> None:
        if is_float(expected.dtype):
            self._require_finite(case, name, actual, expected)
        if traits.random or not expected.size:
            return
        if not (self.counts(case) and self.covers(_output_of(name, case))):
            return
        if len(self.first_cases) < _KEPT_CASES and all(case is not kept for kept in self.first_cases):
            self.first_cases.append(case)
        output = self._output(case, name, expected, traits)
        kept = real_tokens(case.feeds, name, expected)
        if output.is_measure:
            self._judge_measures(case, name, actual, expected, traits, kept)
        else:
            self._judge_choices(case, name, actual, expected, traits, kept)

    def excuses_shape(self, case: Case, name: str, actual: Array, expected: Array, traits: Traits) -> bool:
        """Allow another shape if it depends on values, and count the difference as choices that differ."""
        if traits.selects and self.counts(case) and self.covers(_output_of(name, case)):
            sizes = (actual.size, expected.size)
            self._output(case, name, expected, traits).agreement.add(
                case, max(sizes) - min(sizes), max(sizes)
            )
        return traits.selects

    def conclude(self) -> dict[str, Any]:
        self._settle_classes()
        for name, output in self._outputs.items():
            self._pool_singles(output)
            self._doubt_few(name, output)
        misses: list[Miss] = []
        for name, output in sorted(self._outputs.items(), key=lambda entry: entry[1].cosine):
            if found := self._misses(name, output, resolution=0):
                misses += self._beyond_resolution(name, output, found)
        if misses:
            # Misses that no keyword can allow come first.
            raise self._failure(sorted(misses, key=lambda miss: miss.keyword is not None))
        has_choices = any(output.has_choices for output in self._outputs.values())
        if not self._outputs:
            self.doubts.append(_NOTHING_JUDGED)
        elif self._limits.min_agreement is not None and not has_choices:
            self.doubts.append(_NO_CHOICES)
        report: dict[str, Any] = {"status": "passed", "min_cosine": self._limits.min_cosine} | self._figures()
        return report if self._has_samples else without_real_data(report)

    def _output(self, case: Case, name: str, expected: Array, traits: Traits) -> Loss:
        if name not in self._outputs:
            is_floats = compare.is_inexact(expected)
            is_image = expected.dtype == np.uint8 and expected.ndim > 2 and not traits.follows_indices
            is_measure = is_floats or (is_image and len(np.unique(expected)) >= _FEWEST_SHADES)
            classes = classifiers.guess_classes(name, expected, traits) if is_float(expected.dtype) else None
            if classes and classes.evidence == Evidence.NONE and self._limits.min_agreement is None:
                classes = None
            self._outputs[name] = Loss(
                is_measure, classes, traits.is_ranked, case, Agreement(case), Agreement(case)
            )
        return self._outputs[name]

    def _require_finite(self, case: Case, name: str, actual: Array, expected: Array) -> None:
        ours, theirs = compare.widened(actual), compare.widened(expected)
        if (
            not np.isfinite(ours).all()
            and (lost := compare.ordinary(ours, theirs) & ~np.isfinite(ours)).any()
        ):
            at = np.unravel_index(np.argmax(lost), lost.shape)
            raise Mismatch(
                f'output "{name}" is not finite in the artifact',
                case,
                values_at(at, actual, expected),
                f"{np.count_nonzero(lost)} of {lost.size} values are such",
                remedy=self._remedy,
            )

    def _judge_measures(
        self, case: Case, name: str, actual: Array, expected: Array, traits: Traits, kept: Array | None
    ) -> None:
        output = self._outputs[name]
        if self._bounds and is_float(expected.dtype):
            self._bounds.judge(case, name, actual, expected, traits)
        if traits.picks_rows:
            output.agreement.add(case, 0, expected.size)
        if output.classes and output.classes.axis < expected.ndim:
            best, ranking = choices.best_classes(actual, expected, output.classes.axis, kept)
            self._add_choices(output, case, best, ranking)
            output.best_classes.add(best, ranking.indices)
        output.channels.add(case, _in_order(actual, traits), _in_order(expected, traits), traits, kept)
        if kept is not None:
            actual, expected = actual[kept], expected[kept]
        error = compare.distance(compare.widened(actual), compare.widened(expected))
        worst = float(error.max(initial=0, where=np.isfinite(error)))
        if expected.size == 1:
            output.singles.append((float(actual.item()), float(expected.item())))
            output.case = case if worst > output.max_error else output.case
        elif (cosine := compare.cosine(actual, expected)) < output.cosine:
            output.cosine, output.case = cosine, case
        output.max_error = max(output.max_error, worst)

    def _judge_choices(
        self, case: Case, name: str, actual: Array, expected: Array, traits: Traits, kept: Array | None
    ) -> None:
        output = self._outputs[name]
        if expected.dtype.kind in "biu":
            output.channels.add(case, actual, expected, traits)
        ranking = None
        if expected.dtype.kind in "iu":
            if self._ranker and traits.follows_indices:
                ranking = self._ranker.ranked(name, case.feeds)
            ranking = ranking or choices.ranking_among(flattened(case.expected), expected)
        if ranking and ranking.indices.size == expected.size:
            theirs = expected.reshape(ranking.indices.shape)
            self._add_choices(output, case, actual, ranking._replace(indices=theirs))
        elif traits.is_ranked or (traits.last_operator is None and choices.looks_like_sets(expected)):
            output.agreement.add_sets(case, actual, expected)
        else:
            if kept is not None:
                actual, expected = actual[kept], expected[kept]
            output.agreement.add(case, int(np.count_nonzero(actual != expected)), expected.size)
            if expected.ndim > 2:
                shown = choices.foreground(actual, expected)
                output.foreground.add(case, int(np.count_nonzero(actual != expected)), int(shown.sum()))

    def _add_choices(self, output: Loss, case: Case, actual: Array, ranking: Ranking) -> None:
        output.agreement.add_ranked(case, actual, ranking)
        if ranking.scores.ndim > 2 and ranking.indices.shape[ranking.axis] == 1:
            shown = choices.foreground(actual.reshape(ranking.indices.shape), ranking.indices)
            output.foreground.add_ranked(case, actual, ranking, int(shown.sum()))

    def _settle_classes(self) -> None:
        """Decide, now that all cases are in, for which float outputs the best class counts."""
        outputs = self._outputs.values()
        for output in outputs:
            if output.classes:
                output.classes = classifiers.confirmed(output.classes, output.channels)
        unsure = [output for output in outputs if output.classes and not output.is_classifier]
        has_choices = sum(bool(output.agreement.total) for output in outputs) > len(unsure)
        # A min_agreement that is set, and has nothing else to apply to, is meant for these.
        if has_choices or self._limits.min_agreement is None:
            for output in unsure:
                output.counts_choices = False

    def _pool_singles(self, output: Loss) -> None:
        """Take the results that are one number each as one vector, which has a cosine."""
        if output.singles:
            output.cosine = min(output.cosine, compare.cosine(*np.transpose(output.singles)))

    def _doubt_few(self, name: str, output: Loss) -> None:
        """Add a doubt if an output has too few values to show a fault."""
        if not output.is_measure or self._bounds:
            return
        if output.channels.whole.count[0] == 1:
            self.doubts.append(f'output "{name}" is one number on one sample; give more `samples`, or `atol`')
        elif not output.are_scores and (channel := channel_limits.unjudged(name, output.channels)):
            self.doubts.append(f"{channel} differs, but has too few values to be judged; give more `samples`")

    def _misses(self, name: str, output: Loss, resolution: float) -> list[Miss]:
        """How an output fails, if errors up to `resolution` are put down to rounding."""
        misses = list(islice(self._collapses(name, output, resolution), 1))
        if self._has_samples:
            misses += self._limits.misses(name, output, resolution)
        return misses

    def _beyond_resolution(self, name: str, output: Loss, misses: list[Miss]) -> list[Miss]:
        """Drop the misses of a classifier whose scores vary by less than the artifact can resolve."""
        if not output.classes or output.classes.evidence == Evidence.NONE:
            return misses
        scores = output.channels.along(output.classes.axis)
        if scores is None or output.best_classes.have_collapsed(output.agreement):
            return misses
        resolution = classifiers.resolution(scores, in_16_bits=self._limits.in_16_bits)
        misses = self._misses(name, output, resolution)
        # Where the source gives one class for every sample, its lead may be less than a step.
        has_one_class = len(output.best_classes.source) == 1
        if has_one_class and self._limits.min_agreement is None and scores.errors.max() < resolution:
            misses = [miss for miss in misses if miss.keyword != "min_agreement"]
        keeps_choices = output.agreement.share == 1 or not output.counts_choices
        if not (keeps_choices and classifiers.follows_source(scores)):
            self.doubts.append(
                f'output "{name}" varies less from sample to sample than the artifact can resolve; '
                "give `samples` that the source tells apart"
            )
        return misses

    def _collapses(self, name: str, output: Loss, resolution: float) -> Iterator[Miss]:
        """The channels that have become constant, and that neither rounding nor near ties explain."""
        for collapse in output.channels.collapses():
            channels, at = collapse
            if output.is_measure:
                is_explained = max(collapse.source_range, channels.errors[at]) < resolution
            else:
                # A near tie flips a few choices, and on seeded inputs, which are all alike, many.
                is_firm = channels is output.channels.whole and self._has_samples
                is_common = choices.is_common(channels.minority_count[at], channels.count[at])
                is_explained = output.agreement.share == 1 or not (is_firm or is_common)
            if not is_explained:
                yield Miss(output.channels.describe(collapse, name), output.case)

    def _failure(self, misses: list[Miss]) -> Mismatch:
        first, remedy = misses[0], self._remedy
        if first.keyword:
            keywords = " and ".join(dict.fromkeys(str(miss.keyword) for miss in misses))
            remedy += f" If the loss is acceptable, lower {keywords}."
        if len(self._outputs) > 1:
            remedy += " An output that you do not use can be left out of judge=."
        others = [f"also, {miss.what}" for miss in misses[1:_MOST_MISSES]]
        return Mismatch(
            first.what, first.case, *others, remedy=remedy, over_all=first.keyword != "min_cosine"
        )

    def _figures(self) -> dict[str, Any]:
        figures: dict[str, Any] = {}
        words = []
        if measures := [output for output in self._outputs.values() if output.is_measure]:
            cosine = min(output.cosine for output in measures)
            figures["cosine"] = floored(cosine, 6)
            figures["max_error"] = compare.rounded(max(output.max_error for output in measures))
            words.append(f"cosine {floored(cosine, 4):.4f}")
            if (lowest := channel_limits.lowest_cosine(output.channels for output in measures)) is not None:
                figures["channel_cosine"] = floored(lowest, 4)
        for key, word, of_classes in (("top1_agreement", "top-1", True), ("agreement", "equal", False)):
            shares = {
                name: floored(output.agreement.share, 4)
                for name, output in self._outputs.items()
                if output.has_choices and (output.classes is not None) == of_classes
            }
            if shares:
                figures[key] = shares
                words.append(f"{word} {int(min(shares.values()) * 100)}%")
        return {"summary": ", ".join(words), **figures}


def _output_of(label: str, case: Case) -> str:
    """The name of the output that `label` is, or is an element of."""
    return label if label in case.expected else re.sub(r"(\[\d+\])*(\.keys|\.values)?$", "", label, count=1)


def _in_order(values: Array, traits: Traits) -> Array:
    """Sort each channel if a ranking has picked the rows, since a near tie can reorder them."""
    if not (traits.is_reordered or traits.picks_rows) or not values.ndim:
        return values
    has_rows = values.ndim > 2 or (values.ndim == 2 and traits.picks_rows)
    return np.sort(values, -2 if has_rows else -1)
