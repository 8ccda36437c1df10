"""The judge of quantized artifacts, which need only stay close to their source on real data."""

from typing import Any

import numpy as np

from modelmake.runtime.model import Array, is_float
from modelmake.stages.verify import compare
from modelmake.stages.verify.cases import Case
from modelmake.stages.verify.check import Mismatch
from modelmake.stages.verify.compare import Tolerance
from modelmake.stages.verify.exact import ExactJudge
from modelmake.stages.verify.padding import real_tokens
from modelmake.stages.verify.subject import Traits


class QualityJudge:
    def __init__(
        self, min_cosine: float, tolerance: Tolerance, *, has_samples: bool, remedy: str = ""
    ) -> None:
        self._remedy = remedy or "Leave such layers out with exclude=, use a wider mode, or lower min_cosine."
        self._bounds = None if tolerance.is_default else ExactJudge(tolerance, None)
        self._min_cosine = min_cosine
        self._has_samples = has_samples
        self._worst: tuple[float, str, Case] | None = None
        self._max_error = 0.0
        self._scores: dict[str, tuple[list[tuple[float, float]], Case]] = {}
        self._top1: dict[str, list[Array]] = {}
        self._equal: dict[str, list[Array]] = {}

    def judge(self, case: Case, name: str, actual: Array, expected: Array, traits: Traits) -> None:
        # A resized sample shows that the shapes are right, but it is not real data.
        if case.is_real != self._has_samples or traits.random or not expected.size:
            return
        if not is_float(expected.dtype):
            self._equal.setdefault(name, []).append(_tally(actual == expected))
            return
        if self._bounds:
            self._bounds.judge(case, name, actual, expected, traits)
        if (kept := real_tokens(case.feeds, name, expected)) is not None:
            actual, expected = actual[kept].ravel(), expected[kept].ravel()
        if expected.size == 1:
            self._pool(case, name, float(actual.item()), float(expected.item()))
        else:
            self._note(compare.cosine(actual, expected), name, case)
        error = compare.distance(actual, expected)
        self._max_error = max(self._max_error, float(error.max(initial=0, where=np.isfinite(error))))
        # Scores that are sorted, as TopK's are, would always agree on the first.
        if expected.ndim == 2 and expected.shape[1] > 1 and not traits.is_ranked:
            self._top1.setdefault(name, []).append(_tally(actual.argmax(1) == expected.argmax(1)))

    def excuses_shape(self, case: Case, name: str, expected: Array, traits: Traits) -> bool:
        """A detector keeps more or fewer boxes. That counts as disagreement, since there is no cosine."""
        if traits.selects and case.is_real == self._has_samples:
            self._equal.setdefault(name, []).append(np.array([0, 1]))
        return traits.selects

    def conclude(self) -> dict[str, Any]:
        report: dict[str, Any] = {"status": "passed", "summary": "", "min_cosine": self._min_cosine}
        words = []
        for name, (pairs, case) in self._scores.items():
            self._note(compare.cosine(*np.transpose(pairs)), name, case)
        if self._worst:
            cosine, name, case = self._worst
            if self._has_samples and cosine < self._min_cosine:
                raise Mismatch(
                    f'output "{name}" has a cosine of {_floored(cosine, 6)} with the source, '
                    f"and min_cosine is {self._min_cosine}",
                    case,
                    remedy=self._remedy,
                )
            report |= {"cosine": _floored(cosine, 6), "max_error": compare.rounded(self._max_error)}
            words.append(f"cosine {_floored(cosine, 4):.4f}")
        for key, word, tallies in (
            ("top1_agreement", "top-1", self._top1),
            ("agreement", "equal", self._equal),
        ):
            if shares := {name: _share(counts) for name, counts in tallies.items()}:
                report[key] = shares
                words.append(f"{word} {int(min(shares.values()) * 100)}%")
        report["summary"] = ", ".join(words)
        if not self._has_samples:
            reason = "there is no real data, so its figures are from seeded inputs; give `samples`"
            return report | {"status": "quality not checked", "reason": reason}
        return report

    def _note(self, cosine: float, name: str, case: Case) -> None:
        if self._worst is None or cosine < self._worst[0]:
            self._worst = cosine, name, case

    def _pool(self, case: Case, name: str, actual: float, expected: float) -> None:
        """The cosine of one number is only its sign, so a score's samples count as one vector."""
        pairs, furthest = self._scores.get(name, ([], case))
        if all(abs(actual - expected) > abs(ours - theirs) for ours, theirs in pairs):
            furthest = case
        pairs.append((actual, expected))
        self._scores[name] = pairs, furthest


def _tally(agrees: Array) -> Array:
    return np.array([np.count_nonzero(agrees), np.size(agrees)])


def _share(tallies: list[Array]) -> float:
    agreeing, total = np.sum(tallies, axis=0)
    return _floored(agreeing / total, 4)


def _floored(number: float, decimals: int) -> float:
    """Never rounded up, so that a figure does not seem to meet a bound that it misses."""
    return float(np.floor(round(number * 10**decimals, 3)) / 10**decimals)
