"""Compares an artifact with its source on a series of cases. Both are callables, of any format."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future
from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np

from modelmake.core.base.errors import StageError
from modelmake.runtime.arrays import flattened, tensors_in
from modelmake.runtime.errors import CannotRunHere, ModelError
from modelmake.runtime.tensors import Array, Values, describe
from modelmake.stages.verify.branch_quality import meets_limits
from modelmake.stages.verify.cases import Case, Cases, has_nan
from modelmake.stages.verify.compare import distance, is_inexact
from modelmake.stages.verify.coverage import Coverage
from modelmake.stages.verify.crashes import CrashError, guarded
from modelmake.stages.verify.feeds import Samples
from modelmake.stages.verify.interface import Runner, Traits
from modelmake.stages.verify.judge import UNSTEADY_SOURCE, Judge, Mismatch
from modelmake.stages.verify.overlap import Overlap, Started
from modelmake.stages.verify.reference import ModelReference
from modelmake.stages.verify.sizes import spelled
from modelmake.stages.verify.subject import Subject

# A random output with few possible values can come out the same many times.
_RERUNS = 64
# How many samples the cases for a branch of a lossy artifact are made from.
_SAMPLES_PER_BRANCH = 16
_MOST_DOUBTS = 3
_EMPTY = "was empty in every case; give `samples` for which it is not"
_UNDEFINED = "was NaN or infinite in every case; give `samples` for which it is not"
_RESHAPED = "never had the source's shape, so its values were not compared; give more `samples`"
_RANDOM = "is random, so only its dtype and shape were compared; give the noise as an input"


def check(subject: Subject, source: Runner, samples: Samples | None, judge: Judge) -> dict[str, Any]:
    """Compare an artifact with its source on all cases. Return the report, or raise `Mismatch`."""
    run_source = guarded(source) if isinstance(source, ModelReference) else source
    overlap = Overlap(subject.run, run_source, is_on=subject.may_overlap)
    cases = Cases(
        overlap.run_source, subject.interface, samples, "the source", only_defined=subject.is_native
    )
    coverage = Coverage(subject.branches, cases, subject.interface) if subject.branches else None
    comparison = _Comparison(subject, source, judge)
    unused_judge = _copied(judge, source, subject) if coverage else judge
    real: list[Case] = []
    first, count = None, 0
    for case, outcome in _all_cases(cases, coverage, judge, overlap):
        first, count = first or case, count + 1
        try:
            comparison.compare(case, outcome)
        except Mismatch as mismatch:
            if (substitute := _within_domain(subject, cases, mismatch)) is None:
                mismatch.remedy = _remedy(mismatch, first)
                raise
            comparison.compare(substitute)
        if coverage:
            coverage.note(case, is_compared=judge.counts(case))
            if case.is_real and len(real) < _SAMPLES_PER_BRANCH:
                real.append(case)
    assert first
    report = judge.conclude() | {"data": "samples" if samples else "seeded", "cases": count}
    if coverage:
        for branch in coverage.uncompared():
            made_up = coverage.made_from(real, branch)
            if meets_limits(subject, _copied(unused_judge, source, subject), made_up):
                coverage.mark_compared(branch)
    report["sizes"] = {name: sorted(sizes) for name, sizes in cases.sizes.items()}
    if random := [name for name, traits in subject.traits.items() if traits.random]:
        report["random_outputs"] = random
    doubts = [*comparison.doubts(first), *judge.doubts, *(coverage.doubts() if coverage else ())]
    return with_doubts(report, [*doubts, *cases.doubts()])


def with_doubts(report: dict[str, Any], doubts: Sequence[str]) -> dict[str, Any]:
    """Make a report inconclusive if it has passed, and there are doubts."""
    if doubts and report["status"] == "passed":
        more = [f"and {len(doubts) - _MOST_DOUBTS} more"] if len(doubts) > _MOST_DOUBTS else []
        report |= {"status": "inconclusive", "reason": ". ".join([*doubts[:_MOST_DOUBTS], *more])}
        report["summary"] = doubts[0].partition("; give")[0].partition("; narrow")[0]
    return report


def compare_on(subject: Subject, source: Runner, cases: Iterable[Case], judge: Judge) -> dict[str, Any]:
    """Return the judge's report on these cases alone, or raise `Mismatch`."""
    comparison = _Comparison(subject, source, judge)
    for case in cases:
        comparison.compare(case)
    return judge.conclude()


def _copied(judge: Judge, source: Runner, subject: Subject) -> Judge:
    """A copy of `judge` with records of its own, and the same models."""
    return deepcopy(judge, {id(model): model for model in (source, subject.prober)})


def _all_cases(cases: Cases, coverage: Coverage | None, judge: Judge, overlap: Overlap) -> Iterator[Started]:
    base = None
    for case, outcome in overlap.started(iter(cases)):
        base = base or case
        yield case, outcome
    assert base
    if coverage:
        # Which cases are still needed depends on the branches that the last one took.
        yield from ((case, None) for case in coverage.reaching(base))
    if judge.takes_extremes:
        yield from overlap.started(cases.extremes(base))


def _remedy(mismatch: Mismatch, first: Case) -> str:
    """The mismatch's remedy. If the failing case is made up, a note that says so comes first."""
    case = mismatch.case
    if case.is_real:
        return mismatch.remedy
    passed = "The samples pass" if first.is_real else "Seeded inputs at the example size pass"
    if case is first:
        news = "These inputs are seeded. If real ones are unlike them, give `samples`."
    elif case.is_extreme or case.sizes == first.sizes:
        news = (
            f"{passed}, and the check made up these values. If the model never gets such, give `samples`"
            f"{' that take this branch' if case.is_altered else ''}."
        )
    else:
        changed = {name: size for name, size in case.sizes.items() if size != first.sizes[name]}
        news = (
            f"{passed}, and the check made up the size {spelled(changed)}. "
            "If the model never gets that, rule it out with `ranges`."
        )
    return "\n".join(filter(None, [news, mismatch.remedy]))


def _crash_message(error: CrashError, case: Case) -> str:
    empty = spelled({name: size for name, size in case.sizes.items() if size == 0})
    remedy = "leave that sample out, and " if case.is_real else ""
    return (
        f"{error} at the size {empty or 0}, which the source accepts\n  on {case}\n"
        f"If the model never gets that, {remedy}rule it out with `ranges`."
    )


def _has_no_answer(case: Case) -> bool:
    """Whether the source gives NaN on a made-up empty input, as for a mean of nothing.

    Those elements are not compared, and neither are integers, which may have been computed from them.
    """
    is_empty = not case.is_real and any(array.size == 0 for array in case.feeds.values())
    return is_empty and any(map(has_nan, flattened(case.expected).values()))


def _within_domain(subject: Subject, cases: Cases, mismatch: Mismatch) -> Case | None:
    """A replacement for a seeded case whose NaN shows that its values are outside the model's domain.

    Runtimes differ in whether Relu or MaxPool pass a NaN on, and in the softmax of a row that is all masked.
    """
    case, style = mismatch.case, mismatch.case.style
    if style is None or case.is_extreme:
        return None
    styles = []
    in_source = any(map(has_nan, case.expected.values()))
    if in_source and style.floats != "positive" and subject.traits.get(mismatch.output, Traits()).drops_nan:
        styles.append(replace(style, floats="positive"))
    uniform = any(array.dtype == bool and array.all() == array.any() for array in case.feeds.values())
    if uniform and (in_source or any(map(has_nan, (mismatch.actual or {}).values()))):
        styles.append(replace(style, inverted=True))
    others = filter(None, (cases.restyled(case, other) for other in styles))
    return next((other for other in others if not any(map(has_nan, other.expected.values()))), None)


class _Comparison:
    def __init__(self, subject: Subject, source: Runner, judge: Judge) -> None:
        self._subject = subject
        self._source = source
        self._judge = judge
        self._run = subject.run if subject.is_native else guarded(subject.run)
        self._varying: set[tuple[str, bool]] = set()
        self._compared: set[str] = set()
        """The outputs of which some value was compared."""
        self._passed_over: dict[str, str] = {}
        """The reason why each other output was not compared."""

    def doubts(self, first: Case) -> Iterator[str]:
        """The reason for each output that was not compared, with its remedy."""
        for name in filter(self._judge.covers, first.expected):
            traits = self._subject.traits.get(name, Traits())
            if traits.random and self._varies(first, name, in_shape=False):
                yield f'output "{name}" {_RANDOM}'
            elif name not in self._compared and not traits.random and 0 not in (traits.shape or ()):
                yield f'output "{name}" {self._passed_over.get(name, _EMPTY)}'

    def compare(self, case: Case, outcome: Future[Values] | None = None) -> None:
        try:
            actual = outcome.result() if outcome else self._run(case.feeds)
        except CannotRunHere:
            raise
        except CrashError as error:
            # A Mismatch would have the artifact run again, to locate the fault.
            raise StageError(_crash_message(error, case)) from error
        except ModelError as error:
            refusal = Mismatch("the artifact fails on an input that its source accepts", case, str(error))
            refusal.actual = {}
            raise refusal from error
        if list(actual) != list(case.expected):
            names = (f"the artifact gives {list(actual)}", f"the source gives   {list(case.expected)}")
            raise Mismatch("the outputs have other names than the source's", case, *names)
        for name in actual:
            try:
                self._compare_output(case, name, actual[name])
            except Mismatch as mismatch:
                mismatch.actual, mismatch.output = actual, name
                raise

    def _compare_output(self, case: Case, name: str, actual: Any) -> None:
        ours, theirs = dict(tensors_in(name, actual)), dict(tensors_in(name, case.expected[name]))
        traits = self._subject.traits.get(name, Traits())
        if ours.keys() != theirs.keys():
            counts = f"the artifact gives {len(ours)} and the source {len(theirs)}"
            raise Mismatch(f'output "{name}" has other elements than the source\'s', case, counts)
        for label, expected in theirs.items():
            array = ours[label]
            if describe(array) != describe(expected):
                alike = array.dtype == expected.dtype and array.ndim == expected.ndim
                if alike and traits.random and self._varies(case, name, in_shape=True):
                    continue
                if (
                    alike
                    and not traits.random
                    and self._judge.excuses_shape(case, label, array, expected, traits)
                ):
                    self._passed_over[name] = _RESHAPED
                    continue
                raise Mismatch(
                    f'output "{label}" has another {"shape" if array.dtype == expected.dtype else "dtype"}',
                    case,
                    f"the artifact gives {describe(array)}",
                    f"the source gives   {describe(expected)}",
                )
            if _has_no_answer(case):
                if not is_inexact(expected):
                    continue
                array = np.where(np.isnan(expected), expected, array)
            if not (traits.random and self._varies(case, name, in_shape=False, runs=1)):
                self._compare_values(case, name, label, array, expected, traits)
            if expected.size and is_inexact(expected) and not np.isfinite(expected).any():
                self._passed_over[name] = _UNDEFINED
            elif expected.size and self._judge.counts(case):
                self._compared.add(name)

    def _compare_values(
        self, case: Case, name: str, label: str, actual: Array, expected: Array, traits: Traits
    ) -> None:
        if traits.unordered_axis is not None:
            actual, expected = (np.sort(array, traits.unordered_axis) for array in (actual, expected))
        # An output of few values that agrees by chance must leave no trace, or manifests would vary.
        if traits.random and not distance(actual, expected).any():
            return
        try:
            self._judge.judge(case, label, actual, expected, traits)
        except Mismatch as mismatch:
            if traits.random:
                if self._varies(case, name, in_shape=False):
                    return
                mismatch.remedy = (
                    "This output has a random operator in the artifact, but does not vary in the source.\n"
                    "Look for dropout or noise that is switched on only in the artifact."
                )
            elif self._varies(case, name, in_shape=False, runs=1):
                mismatch.remedy = UNSTEADY_SOURCE
            raise

    def _varies(self, case: Case, name: str, *, in_shape: bool, runs: int = _RERUNS) -> bool:
        """Whether two runs of the source differ in this output."""
        first = dict(tensors_in(name, case.expected[name]))
        for _ in range(runs):
            if (name, in_shape) in self._varying:
                break
            again = self._source({key: array.copy() for key, array in case.feeds.items()})
            for label, array in tensors_in(name, again[name]):
                reshaped = label not in first or array.shape != first[label].shape
                if reshaped or (not in_shape and distance(array, first[label]).any()):
                    self._varying.add((name, in_shape))
        return (name, in_shape) in self._varying
