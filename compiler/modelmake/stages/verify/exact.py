"""The judge of artifacts that must compute what their source does, but for rounding and ties."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from modelmake.core.base.errors import DamageError
from modelmake.runtime.arrays import flattened
from modelmake.runtime.tensors import Array, Values, is_float
from modelmake.stages.verify import compare, noise
from modelmake.stages.verify.cases import Case
from modelmake.stages.verify.channel_layouts import ENOUGH_VALUES
from modelmake.stages.verify.channels import Channels, OutputChannels
from modelmake.stages.verify.compare import Tolerance
from modelmake.stages.verify.interface import Runner, Traits
from modelmake.stages.verify.judge import UNSTEADY_SOURCE, Judge, Mismatch, values_at
from modelmake.stages.verify.subject import Prober, Ranking

# Extreme values look for a wrong sign, infinity or NaN, and round worse than ordinary ones.
_EXTREME_SHARE = 1e-2
# The most that an approximated function, such as Sigmoid, is off.
_KERNEL_ERROR = 1e-5
# An output is lost in noise if this share of a channel's values are off by that share of its range.
_NOISY_VALUES, _NOISY_ERROR = 1 / 3, 0.05
# On inputs this much larger, a denormal float32 from an exponential has become zero.
_PAST_DENORMALS = 1.25


@dataclass
class _Output:
    """The results of comparing one output so far."""

    case: Case
    """The first case that it was compared on."""
    channels: OutputChannels = field(default_factory=lambda: OutputChannels(with_moments=False))
    noisy: dict[Channels, Array] = field(default_factory=dict)
    """For each channel, how many values had only noise to excuse a large error."""
    max_error: float | None = None


class ExactJudge(Judge):
    """Holds each value to a tolerance. Without a `source` to run again, nothing is excused as rounding."""

    def __init__(
        self, tolerance: Tolerance, source: Runner | None = None, prober: Prober | None = None
    ) -> None:
        super().__init__()
        self._tolerance = tolerance
        self._source = source
        self._prober = prober
        self._outputs: dict[str, _Output] = {}
        self._excused: set[str] = set()
        self._probed: tuple[Case | None, dict[str, list[dict[str, Array]]]] = None, {}
        self._unsteady: Mismatch | None = None
        """The failure of a source that has state. It is no fault of one case, so `conclude` raises it."""

    def judge(self, case: Case, name: str, actual: Array, expected: Array, traits: Traits) -> None:
        if not expected.size or self._unsteady:
            return
        try:
            if case.is_extreme:
                self._judge_extreme(case, name, actual, expected, traits)
            else:
                self._judge_ordinary(case, name, actual, expected, traits)
        except Mismatch:
            first = self._outputs[name].case if name in self._outputs else case
            if traits.random or (name in self._steady_outputs(case) and name in self._steady_outputs(first)):
                raise
            what = f'output "{name}" of the source changes from run to run on the same inputs'
            self._unsteady = Mismatch(what, first, remedy=UNSTEADY_SOURCE, over_all=True)

    def excuses_shape(self, case: Case, name: str, actual: Array, expected: Array, traits: Traits) -> bool:
        """True when rounding alone gives the source that shape, as with a score on a threshold."""
        excused = traits.selects and (
            any(other.shape == actual.shape for other in self._source_runs(case, name))
            or any(other.shape == expected.shape for other in self._artifact_runs(case, name, traits))
        )
        if excused:
            self._excused.add(name)
        return excused

    def conclude(self) -> dict[str, Any]:
        if self._unsteady:
            raise self._unsteady
        for name, output in self._outputs.items():
            self._refuse_collapse(name, output)
            self._doubt_noisy(name, output)
        errors = {name: o.max_error for name, o in self._outputs.items() if o.max_error is not None}
        worst = compare.rounded(max(errors.values(), default=0.0))
        without_error = "ties differ" if self._excused else "exact"
        report = {
            "status": "passed",
            "summary": f"{worst:.1e}" if worst else without_error,
            "max_error": worst,
            "errors": {name: compare.rounded(error) for name, error in errors.items()},
        }
        return report | ({"rounding_or_ties": sorted(self._excused)} if self._excused else {})

    def _judge_ordinary(self, case: Case, name: str, actual: Array, expected: Array, traits: Traits) -> None:
        output = self._outputs.setdefault(name, _Output(case))
        is_number = expected.dtype.kind not in "OUS"
        channels = []
        if is_number and not traits.random:
            channels = output.channels.add(case, actual, expected, traits)
        error = compare.distance(actual, expected)
        if compare.is_inexact(expected):
            worst = float(error.max(initial=0, where=np.isfinite(error)))
        elif self._are_pixels(expected):
            error = np.asarray(np.abs(compare.widened(actual) - compare.widened(expected)))
        if error.any():
            allowed = self._allowed(expected, error, traits, channels)
            excused = self._require(case, name, actual, expected, error, allowed, traits, channels)
            self._count_noisy(output, expected, np.where(excused, error, 0), traits, channels)
        if compare.is_inexact(expected):
            output.max_error = max(output.max_error or 0.0, worst)

    def _judge_extreme(self, case: Case, name: str, actual: Array, expected: Array, traits: Traits) -> None:
        """Judge a case of extreme values. Only a gross error counts, and only where the source is finite."""
        if traits.periodic and any(array.dtype.kind in "iu" for array in case.feeds.values()):
            return
        error, allowed = compare.distance(actual, expected), np.zeros(())
        if compare.is_inexact(expected):
            error = np.where(np.isfinite(compare.widened(expected)), error, 0)
            share = max(_EXTREME_SHARE, 10 * compare.rounding(expected, traits.precision).of_size)
            allowed = np.maximum(
                Tolerance(rtol=share).allowed(expected, None) + _KERNEL_ERROR,
                self._tolerance.allowed(expected, traits.precision),
            )
            if (error > allowed).any():
                error = np.where(self._rests_on_denormals(case, name, expected), 0, error)
        elif expected.dtype == np.uint8 or not all(map(_is_finite, flattened(case.expected).values())):
            # Runtimes differ in what integer they make of NaN, or of a float that the type cannot hold.
            return
        self._require(case, name, actual, expected, error, allowed, traits, [])

    def _rests_on_denormals(self, case: Case, name: str, expected: Array) -> Array:
        """A mask of the results that the source itself cannot give on slightly larger inputs.

        They pass through denormal numbers, as the logarithm of a softmax does from -87 down. Many runtimes
        flush those to zero, which is no fault.
        """

        def runs() -> Iterator[Values]:
            if self._source is None:
                return
            larger = {key: _enlarged(array) for key, array in case.feeds.items()}
            try:
                yield self._source(larger)
            except DamageError:
                raise
            except Exception as error:  # The source is any code, and refuses in its own way.
                print(f"A probe for denormal numbers failed, and so excuses nothing: {error}")

        for result in self._runs(case, name, "larger", runs):
            if result.shape == expected.shape:
                return np.asarray(~np.isfinite(compare.widened(result)))
        return np.zeros((), bool)

    def _are_pixels(self, expected: Array) -> bool:
        """Whether `atol` applies to these integers. Wider ones are labels, which no tolerance may excuse."""
        return expected.dtype == np.uint8 and (self._tolerance.atol or 0) >= 1

    def _allowed(self, expected: Array, error: Array, traits: Traits, channels: list[Channels]) -> Array:
        """The error that each element may have."""
        if not compare.is_inexact(expected):
            return self._tolerance.allowed(expected, None) if self._are_pixels(expected) else np.zeros(())
        allowed = self._tolerance.allowed(expected, traits.precision)
        if not self._tolerance.is_default:
            return allowed
        if channels:
            allowed = np.minimum(allowed, _allowed_by_channel(expected, error, traits, channels))
        if (error > allowed).any():
            more = compare.allowed_in_probabilities(expected, traits)
            if more is not None:
                allowed = allowed + more
        return np.asarray(allowed)

    def _require(
        self,
        case: Case,
        name: str,
        actual: Array,
        expected: Array,
        error: Array,
        allowed: Array,
        traits: Traits,
        channels: list[Channels],
    ) -> Array:
        """Raise `Mismatch` unless each error is allowed or explained. Return those that noise explains."""
        wrong = np.asarray(error > allowed)
        noisy = np.zeros_like(wrong)
        is_inexact = compare.is_inexact(expected)
        may_excuse = self._tolerance.is_default or case.is_extreme or not is_inexact
        if wrong.any() and may_excuse and not traits.random:
            jumps = traits.follows_indices or not is_inexact
            ranking = self._prober.ranked(name, case.feeds) if self._prober else None
            if ranking:
                wrong &= _beyond_ties(expected, ranking, traits)
            if wrong.any():
                moves = noise.furthest(self._source_runs(case, name), expected)
                noisy = wrong & ~noise.beyond_noise(error, allowed, moves, jumps=jumps)
                if (wrong & ~noisy).any() and not ranking:
                    own = noise.furthest(self._artifact_runs(case, name, traits), actual)
                    moves = moves + (own if jumps else own.clip(max=_KERNEL_ERROR))
                wrong &= noise.beyond_noise(error, allowed, moves, jumps=jumps)
            if not wrong.any() and not case.is_extreme:
                self._excused.add(name)
        if wrong.any():
            raise _mismatch(case, name, actual, expected, np.where(wrong, error, 0), allowed, channels)
        return noisy

    def _count_noisy(
        self, output: _Output, expected: Array, error: Array, traits: Traits, found: list[Channels]
    ) -> None:
        """Count in each channel the large errors that only noise excuses. `error` is 0 for all others."""
        if not error.any():
            return
        if compare.is_inexact(expected):
            # A channel that is zero but for the rounding of the others has no signal to lose.
            steps = compare.rounding(expected, traits.precision).steps
            error = np.where(error > 4 * steps * compare.scale(compare.magnitude(expected)), error, 0)
        for channels in found:
            large = error > 0
            if compare.is_inexact(expected):
                extent = channels.layout.spread(_extent(channels, traits), error.shape)
                large = error > _NOISY_ERROR * extent
            counts = channels.layout.grouped(np.asarray(large)).sum((0, 2))
            output.noisy[channels] = output.noisy.get(channels, 0) + counts

    def _doubt_noisy(self, name: str, output: _Output) -> None:
        """Add a doubt if noise has excused so much of a channel that a fault would not show."""
        for channels, counts in output.noisy.items():
            enough = (channels.count >= ENOUGH_VALUES) | (channels is output.channels.whole)
            if (lost := np.flatnonzero((counts > _NOISY_VALUES * channels.count) & enough)).size:
                self.doubts.append(
                    f"{channels.layout.name(lost[0], name)} differs, but rounding alone moves it as far "
                    "in the source; give `samples` on which the source is stable, or `atol`"
                )
                return

    def _refuse_collapse(self, name: str, output: _Output) -> None:
        for collapse in output.channels.collapses():
            # A value near zero, left by an approximated function or a cancellation, may be exactly zero
            # elsewhere.
            if name not in self._excused or collapse.source_range > _KERNEL_ERROR:
                raise Mismatch(output.channels.describe(collapse, name), output.case, over_all=True)

    def _source_runs(self, case: Case, name: str) -> list[Array]:
        """One output of the source in runs that round differently. There are none if it has state."""

        def runs() -> Iterator[Values]:
            if self._source is None:
                return
            steady = self._steady_outputs(case)
            results = [
                {label: np.array(array) for label, array in flattened(run).items()}
                for run in noise.jittered_runs(self._source, case.feeds)
            ]
            # State may drift too slowly to show in one run, and would then pass for rounding in these.
            steady &= self._steady_outputs(case)
            for run in results:
                yield {label: array for label, array in run.items() if label in steady}

        return self._runs(case, name, "source", runs)

    def _steady_outputs(self, case: Case) -> set[str]:
        """The outputs for which the source, run once more, gives exactly what it first gave on `case`."""
        first = flattened(case.expected)
        if self._source is None:
            return set(first)
        again = flattened(self._source({key: array.copy() for key, array in case.feeds.items()}))
        return {label for label in first if label in again and _are_equal(again[label], first[label])}

    def _artifact_runs(self, case: Case, name: str, traits: Traits) -> list[Array]:
        """One output of the artifact in runs that break its ties otherwise, or move its approximations."""
        if (prober := self._prober) is None:
            return []
        if traits.follows_indices:
            return self._runs(case, name, "ties", lambda: prober.with_ties_broken(case.feeds))
        return self._runs(case, name, "kernels", lambda: prober.with_kernel_errors(case.feeds))

    def _runs(self, case: Case, name: str, kind: str, make: Callable[[], Iterator[Values]]) -> list[Array]:
        """The results for one output. They are made once for all the outputs of a case."""
        if self._probed[0] is not case:
            self._probed = case, {}
        made = self._probed[1]
        if kind not in made:
            made[kind] = [flattened(run) for run in make()]
        return [run[name] for run in made[kind] if name in run]


def _allowed_by_channel(expected: Array, error: Array, traits: Traits, found: list[Channels]) -> Array:
    """The error that each element may have, on the scale of each channel that it is in."""
    rounding, sizes = compare.rounding(expected, traits.precision), compare.magnitude(expected)
    scale = compare.scale(sizes)
    # Channels that are computed together round alike, however small one of them comes out.
    shared = 4 * float(error.max(initial=0, where=(sizes >= scale / 4) & np.isfinite(error)))
    least = np.full((), np.inf, sizes.dtype)
    for channels in found:
        of_size = 2 * rounding.of_size * channels.size + shared
        of_range = rounding.of_range * _extent(channels, traits)
        floor = np.minimum(rounding.steps * scale, rounding.of_size * channels.size)
        own = np.where(channels.count > 0, np.minimum(of_size, of_range) + floor, np.inf)
        least = np.minimum(least, channels.layout.spread(own, expected.shape).astype(sizes.dtype))
    sizes *= rounding.steps
    sizes += least + compare.smallest_step(expected, traits.precision)
    return sizes


def _extent(channels: Channels, traits: Traits) -> Array:
    """The range of each channel's values; or their size, if they are few or do not vary."""
    is_known = (channels.count >= ENOUGH_VALUES) & channels.varies(traits.precision or "float32")
    return np.where(is_known, channels.ranges[0], channels.size)


def _beyond_ties(expected: Array, ranking: Ranking, traits: Traits) -> Array:
    if traits.unordered_axis is None:
        return noise.beyond_ties(expected, ranking, traits.precision)
    # The two sides are in the order of their indices now. Put them in the order of their scores.
    scores, indices, axis = ranking
    expected, indices = (_by_score(scores, side, axis) for side in (expected, indices))
    return np.asarray(noise.beyond_ties(expected, Ranking(scores, indices, axis), traits.precision).any())


def _by_score(scores: Array, indices: Array, axis: int) -> Array:
    picked = np.take_along_axis(scores, indices.astype(np.int64).clip(0, scores.shape[axis] - 1), axis)
    return np.take_along_axis(indices, np.argsort(picked, axis, kind="stable"), axis)


def _enlarged(array: Array) -> Array:
    return np.asarray(array * _PAST_DENORMALS).astype(array.dtype) if is_float(array.dtype) else array.copy()


def _are_equal(first: Array, second: Array) -> bool:
    return first.shape == second.shape and not compare.distance(first, second).any()


def _is_finite(array: Array) -> bool:
    return not compare.is_inexact(array) or bool(np.isfinite(array).all())


def _mismatch(
    case: Case, name: str, actual: Array, expected: Array, error: Array, allowed: Array, found: list[Channels]
) -> Mismatch:
    at = np.unravel_index(np.argmax(error), error.shape)
    values = values_at(at, actual, expected)
    count = f"{np.count_nonzero(error)} of {error.size} values are wrong"
    for layout in (channels.layout for channels in found):
        wrong = np.flatnonzero(layout.grouped(error).any((0, 2)))
        if layout.axis is not None and len(wrong) == 1:
            count += f", all in {layout.name(int(wrong[0]), name)}"
            break
    what = f'output "{name}" differs from the source'
    if not compare.is_inexact(expected) and not allowed.any():
        return Mismatch(what, case, f"{values}, with no tolerance for {expected.dtype}", count)
    tolerance = np.broadcast_to(allowed, error.shape)[at]
    excess = f"the error is {error[at]:.3g}, against a tolerance of {tolerance:.3g}"
    return Mismatch(what, case, excess, values, count, remedy="If that is acceptable, set atol= or rtol=.")
