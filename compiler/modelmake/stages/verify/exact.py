"""The judge of artifacts that must compute what their source does, but for rounding and ties."""

from typing import Any

import numpy as np

from modelmake.runtime.arrays import flattened
from modelmake.runtime.model import Array
from modelmake.stages.verify import compare
from modelmake.stages.verify.cases import Case
from modelmake.stages.verify.check import Mismatch
from modelmake.stages.verify.compare import Tolerance
from modelmake.stages.verify.subject import Prober, Traits


class ExactJudge:
    def __init__(self, tolerance: Tolerance, prober: Prober | None) -> None:
        self._tolerance = tolerance
        self._prober = prober
        self._probed: tuple[Case, list[dict[str, Array]]] | None = None
        self._errors: dict[str, float] = {}
        self._excused: set[str] = set()

    def judge(self, case: Case, name: str, actual: Array, expected: Array, traits: Traits) -> None:
        error = compare.distance(actual, expected)
        is_inexact = compare.is_inexact(expected)
        allowed = np.zeros(())
        if is_inexact and error.any():
            allowed = self._tolerance.allowed(expected, traits.precision)
        elif expected.dtype == np.uint8 and (self._tolerance.atol or 0) >= 1:
            # Pixels are measures. Wider integers are labels, which no tolerance meant for floats may excuse.
            error = np.abs(compare.widened(actual) - compare.widened(expected))
            allowed = self._tolerance.allowed(expected, None)
        wrong = np.asarray(error > allowed)
        if wrong.any() and not traits.random and (self._tolerance.is_default or not is_inexact):
            wrong &= self._unexplained(case, name, actual, expected, error, allowed, traits)
            if not wrong.any():
                self._excused.add(name)
        if wrong.any():
            raise _mismatch(case, name, actual, expected, np.where(wrong, error, 0), allowed)
        if is_inexact:
            worst = float(error.max(initial=0, where=np.isfinite(error)))
            self._errors[name] = max(self._errors.get(name, 0.0), worst)

    def excuses_shape(self, case: Case, name: str, expected: Array, traits: Traits) -> bool:
        """True when rounding alone gives the artifact that shape, as with a score on a threshold."""
        excused = traits.selects and any(
            other.shape == expected.shape for other in self._jittered(case, name)
        )
        if excused:
            self._excused.add(name)
        return excused

    def conclude(self) -> dict[str, Any]:
        worst = compare.rounded(max(self._errors.values(), default=0.0))
        report = {
            "status": "passed",
            "summary": f"{worst:.1e}" if worst else "exact" if not self._excused else "ties differ",
            "max_error": worst,
            "errors": {name: compare.rounded(error) for name, error in self._errors.items()},
        }
        return report | ({"rounding_or_ties": sorted(self._excused)} if self._excused else {})

    def _unexplained(
        self,
        case: Case,
        name: str,
        actual: Array,
        expected: Array,
        error: Array,
        allowed: Array,
        traits: Traits,
    ) -> Array:
        if self._prober and (ranking := self._prober.ranked(name, case.feeds)):
            scores, indices, axis = ranking
            if traits.unordered_axis is not None:
                # Both are in the order of their indices now. Put them in the order of their scores.
                expected, indices = (_by_score(scores, side, axis) for side in (expected, indices))
                return np.asarray(
                    compare.beyond_ties(expected, (scores, indices, axis), traits.precision).any()
                )
            return compare.beyond_ties(expected, ranking, traits.precision)
        return compare.beyond_noise(
            actual, error, allowed, self._jittered(case, name), jumps=traits.follows_indices
        )

    def _jittered(self, case: Case, name: str) -> list[Array]:
        if self._probed is None or self._probed[0] is not case:
            runs = self._prober.jittered(case.feeds) if self._prober else ()
            self._probed = case, [flattened(run) for run in runs]
        return [run[name] for run in self._probed[1] if name in run]


def _by_score(scores: Array, indices: Array, axis: int) -> Array:
    picked = np.take_along_axis(scores, indices.astype(np.int64).clip(0, scores.shape[axis] - 1), axis)
    return np.take_along_axis(indices, np.argsort(picked, axis, kind="stable"), axis)


def _mismatch(
    case: Case, name: str, actual: Array, expected: Array, error: Array, allowed: Array
) -> Mismatch:
    at = np.unravel_index(np.argmax(error), error.shape)
    place = f"at [{','.join(map(str, at))}] " if at else ""
    values = f"{place}the artifact gives {actual[at]!s} and the source {expected[at]!s}"
    count = f"{np.count_nonzero(error)} of {error.size} values are wrong"
    what = f'output "{name}" differs from the source'
    if not compare.is_inexact(expected) and not allowed.any():
        return Mismatch(what, case, f"{values}, with no tolerance for {expected.dtype}", count)
    tolerance = np.broadcast_to(allowed, error.shape)[at]
    excess = f"the error is {error[at]:.3g}, against a tolerance of {tolerance:.3g}"
    return Mismatch(what, case, excess, values, count, remedy="If that is acceptable, set atol= or rtol=.")
