"""Runs an artifact beside its source. It knows no format: both are just called."""

from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from modelmake.core.errors import StageError
from modelmake.runtime.arrays import tensors_in
from modelmake.runtime.model import Array, CannotRunHere, ModelError, Values, describe
from modelmake.stages.verify.cases import Case, Cases, has_nan
from modelmake.stages.verify.compare import distance
from modelmake.stages.verify.feeds import Samples
from modelmake.stages.verify.subject import Runner, Subject, Traits

# A random output with few possible values can come out the same many times.
_RERUNS = 64


class Mismatch(StageError):
    """The artifact and the source disagree on `case`."""

    def __init__(self, what: str, case: Case, *details: str, remedy: str = "") -> None:
        super().__init__("\n  ".join([what, f"on {case}", *details]))
        self.case = case
        self.remedy = remedy
        self.actual: Values = {}
        self.output = ""


class Judge(Protocol):
    """Decides on the values of outputs whose dtypes and shapes agree."""

    def judge(self, case: Case, name: str, actual: Array, expected: Array, traits: Traits) -> None:
        """Raise `Mismatch`, or take note of the result."""

    def excuses_shape(self, case: Case, name: str, expected: Array, traits: Traits) -> bool:
        """Whether an output whose shape depends on values may have another shape than `expected`."""

    def conclude(self) -> dict[str, Any]:
        """The report's `status`, `summary` and figures. It may raise `Mismatch` too."""


def check(subject: Subject, source: Runner, samples: Samples | None, judge: Judge) -> dict[str, Any]:
    """Return the report, or raise `Mismatch`."""
    cases = Cases(source, subject.interface, samples, "the source")
    comparison = _Comparison(subject, source, judge)
    count = 0
    for case in cases:
        count += 1
        try:
            comparison.compare(case)
        except Mismatch as mismatch:
            substitute = _within_domain(subject, cases, mismatch)
            if substitute is None:
                raise
            comparison.compare(substitute)
    report = judge.conclude() | {"data": "samples" if samples else "seeded", "cases": count}
    report["sizes"] = {name: sorted(sizes) for name, sizes in cases.sizes.items()}
    if random := [name for name, traits in subject.traits.items() if traits.random]:
        report["random_outputs"] = random
        if len(random) == len(subject.traits) and not report.get("errors"):
            report["summary"] = "random; values not compared"
    return report


def _within_domain(subject: Subject, cases: Cases, mismatch: Mismatch) -> Case | None:
    """Another case to go by, if a NaN shows that this one was seeded outside what the model is made for.

    Runtimes differ in whether Relu or MaxPool pass a NaN on, and in the softmax of a row that is all masked.
    """
    case, style = mismatch.case, mismatch.case.style
    if style is None:
        return None
    styles = []
    in_source = any(map(has_nan, case.expected.values()))
    if in_source and style.floats != "positive" and subject.traits.get(mismatch.output, Traits()).drops_nan:
        styles.append(replace(style, floats="positive"))
    uniform = any(array.dtype == bool and array.all() == array.any() for array in case.feeds.values())
    if uniform and (in_source or any(map(has_nan, mismatch.actual.values()))):
        styles.append(replace(style, inverted=True))
    others = filter(None, (cases.restyled(case, other) for other in styles))
    return next((other for other in others if not any(map(has_nan, other.expected.values()))), None)


class _Comparison:
    def __init__(self, subject: Subject, source: Runner, judge: Judge) -> None:
        self._subject = subject
        self._source = source
        self._judge = judge
        self._varying: set[tuple[str, bool]] = set()

    def compare(self, case: Case) -> None:
        try:
            actual = self._subject.run(case.feeds)
        except CannotRunHere:
            raise
        except ModelError as error:
            raise Mismatch(
                "the artifact fails on an input that its source accepts", case, str(error)
            ) from error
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
        for label, array in ours.items():
            expected = theirs[label]
            if describe(array) != describe(expected):
                alike = array.dtype == expected.dtype and array.ndim == expected.ndim
                if alike and traits.random and self._varies(case, name, in_shape=True):
                    continue
                if alike and not traits.random and self._judge.excuses_shape(case, label, expected, traits):
                    continue
                raise Mismatch(
                    f'output "{label}" has another {"shape" if array.dtype == expected.dtype else "dtype"}',
                    case,
                    f"the artifact gives {describe(array)}",
                    f"the source gives   {describe(expected)}",
                )
            if not (traits.random and self._varies(case, name, in_shape=False, runs=1)):
                self._compare_values(case, name, label, array, expected, traits)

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
                mismatch.remedy = (
                    "The source gives another result each time that it runs, and the artifact does not.\n"
                    "An export freezes state, and the random numbers of Python and numpy."
                )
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
