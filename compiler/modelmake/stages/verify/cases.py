"""Chooses the inputs of a check: a few that the source accepts, and that would show a wrong artifact."""

import math
from collections.abc import Iterable, Iterator
from copy import deepcopy
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from modelmake.core.base.errors import DamageError, StageError
from modelmake.runtime.errors import CannotRunHere
from modelmake.runtime.tensors import Array, Values, describe, is_float
from modelmake.stages.verify import feeds as arrays
from modelmake.stages.verify.cost import Cost
from modelmake.stages.verify.feeds import SAMPLE_REMEDY, Samples, Style
from modelmake.stages.verify.interface import Interface, Runner
from modelmake.stages.verify.reference import FunctionError
from modelmake.stages.verify.sizes import Dimensions, Sizes, spelled

# Extreme values are drawn until the smallest input has had this many, so that they occur in pairs.
_EXTREME_VALUES = 256

_FALLBACK_STYLES = (
    Style(),
    Style(floats="positive", padded=False),
    Style(integers="binary"),
    Style(floats="positive", integers="ones", padded=False),
    Style(floats="positive", integers="zeros", padded=False),
)


@dataclass(frozen=True)
class Case:
    """One set of inputs for a check, with what the source gives for them."""

    feeds: dict[str, Array]
    expected: Values
    """The source's outputs."""
    sizes: Sizes
    style: Style | None = None
    """The style of the case's values, if they were drawn from a seed."""
    sample: str | None = None
    """The label of the sample that it comes from."""
    is_real: bool = False
    """Whether the case is a sample, at the sample's own sizes."""
    is_altered: bool = False
    """Whether the values or sizes were changed so that the case takes a certain branch."""

    @property
    def is_extreme(self) -> bool:
        return bool(self.style and self.style.extremes)

    def __str__(self) -> str:
        origin = f"{self.sample}{'' if self.is_real else ', resized'}" if self.sample else "seeded"
        if self.is_altered:
            origin = f"{self.sample or 'seeded'}, changed to take another branch"
        elif self.is_extreme:
            origin = "seeded, with zeros and large values"
        return f"{_inputs(self.feeds)} ({origin})"


class Cases:
    """The cases of a check, with the results of `source`. Inputs that it refuses are skipped.

    `only_defined` also skips the sizes that ONNX Runtime accepts against the operators' definitions.
    """

    def __init__(
        self,
        source: Runner,
        interface: Interface,
        samples: Samples | None,
        who: str,
        *,
        only_defined: bool = False,
    ) -> None:
        self._only_defined = only_defined
        self._source = source
        self._interface = interface
        self._samples = samples
        self._who = who
        self._dimensions = Dimensions(interface)
        self._cost = Cost(interface)
        self._accepted: dict[object, bool] = {}
        self._refusals: list[tuple[str, Exception]] = []
        self.sizes: dict[str, set[int]] = {name: set() for name in self._dimensions.names}
        """The sizes that each dimension has had so far."""
        self.too_costly: list[Sizes] = []
        """The required sizes that were too costly to run."""
        self._seen: list[Sizes] = []
        self._function_error: FunctionError | None = None

    def __iter__(self) -> Iterator[Case]:
        """Make the cases one by one. The samples, or seeded inputs at the example shape, come first."""
        base = None
        for case in self._real(self._samples) if self._samples else [self._first_seeded()]:
            base = base or case
            yield case
        assert base is not None
        yield from self._other_sizes(base)
        if base.style:
            yield from self._other_values(base, base.style)

    def doubts(self) -> Iterator[str]:
        """Why the cases so far leave sizes unchecked."""
        for sizes in self.too_costly:
            yield f"{spelled(sizes)} is too costly to run; narrow `ranges` to the sizes that you need"
        for name, (low, high) in self._dimensions.ranges().items():
            if self._function_error and len(self.sizes[name]) == 1 and low < high:
                error = str(self._function_error).partition("\n")[0]
                yield f'"{name}" was checked at one size only; give the function any size. At others {error}'

    def one(self) -> Case:
        """A single case. A large model gets a batch of one, if it takes that."""
        sizes = next(self._dimensions.examples())
        if not (self._samples or self._cost.is_cheap(sizes)):
            smaller = self._dimensions.unbatched(sizes)
            if self._cost.can_be_made(smaller) and (case := self._attempt(smaller, Style(), None)):
                return case
            self._accepted.clear()
            self._refusals.clear()
        return next(iter(self))

    def extremes(self, base: Case) -> Iterator[Case]:
        """Seeded cases with zeros, ±100 and large integers, if the model is small enough for them."""
        names = [spec.name for spec in self._interface.inputs if arrays.takes_extremes(spec, self._interface)]
        if base.style != Style() or not names or not self._cost.is_cheap(base.sizes):
            return

        def fewest(sizes: Sizes) -> int:
            shapes = self._dimensions.shapes(sizes)
            return min(max(math.prod(shapes[name]), 1) for name in names)

        sizes = base.sizes
        if fewest(sizes) < _EXTREME_VALUES:
            sizes = max(
                (s for s in self._seen if fewest(s) <= 4 * _EXTREME_VALUES), key=fewest, default=sizes
            )
        draws = min(math.ceil(_EXTREME_VALUES / fewest(sizes)), self._cost.repeats)
        for draw in range(1, draws + 1):
            if case := self._attempt(sizes, Style(extremes=draw), None):
                yield case

    def feeds_at(self, sizes: Sizes, base: Case) -> dict[str, Array] | None:
        """Inputs like those of `base` at other sizes, if those are in range and not too costly."""
        if not all(self._dimensions.allows(*entry) for entry in sizes.items()) or self._is_costly(sizes):
            return None
        return arrays.stretched(self._interface, base.feeds, self._dimensions.shapes(sizes), Style())

    def altered(self, base: Case, feeds: dict[str, Array]) -> Case | None:
        """A case of `feeds`, which were made from those of `base`, if the source accepts them."""
        if (expected := self._run(feeds)) is None:
            return None
        sizes = self._dimensions.measure({name: array.shape for name, array in feeds.items()})
        return self._noted(Case(feeds, expected, sizes, sample=base.sample, is_altered=True))

    def restyled(self, case: Case, style: Style) -> Case | None:
        """Draw a case again in another style, even if that case has been made before."""
        self._accepted.pop(self._key(case.sizes, style), None)
        return self._attempt(case.sizes, style, None)

    def _real(self, samples: Samples) -> Iterator[Case]:
        for label, feeds in samples.fitted(self._interface):
            expected = self._run(feeds)
            if expected is None:
                inputs, error = self._refusals[-1]
                raise StageError(
                    f"{self._who} cannot run on the sample {label} ({inputs}):\n  {_reason(error)}\n"
                    f"{SAMPLE_REMEDY}"
                ) from error
            sizes = self._dimensions.measure({name: array.shape for name, array in feeds.items()})
            yield self._noted(Case(feeds, expected, sizes, sample=label, is_real=True))

    def _first_seeded(self) -> Case:
        for sizes, style in product(self._dimensions.examples(), _FALLBACK_STYLES):
            may_try = not self._accepted or self._cost.can_be_made(sizes)
            if may_try and (case := self._attempt(sizes, style, None)):
                return case
        if self._only_defined:
            self._only_defined = False
            self._accepted.clear()
            return self._first_seeded()
        inputs, error = self._refusals[0]
        if isinstance(error, FunctionError):
            raise StageError(
                f"{error}\n  on seeded inputs, such as {inputs}.\n"
                "Correct the function or, if it needs real inputs, give the rule `samples`."
            ) from error
        raise StageError(
            f"{self._who} cannot run on seeded inputs, such as {inputs}:\n  {_reason(error)}\n"
            'If it needs real inputs, give it `samples`: .npz files, or "file.py:fn".'
        ) from error

    def _other_sizes(self, base: Case) -> Iterator[Case]:
        dimensions, sizes = self._dimensions, base.sizes
        yield from self._first_of([dimensions.all_changed(sizes)], base)
        for name in sizes:
            if self.sizes[name] <= {sizes[name], 1}:
                yield from self._first_of(dimensions.changed(name, sizes), base)
        for name in sizes:
            yield from self._first_of(dimensions.smallest(name, sizes), base)
        for lowest in dimensions.lowest(sizes):
            yield from self._first_of(lowest, base)
        for name in sizes:
            for further in dimensions.further(name, sizes):
                yield from self._first_of(filter(self._cost.is_cheap, further), base)
        for choices in (*dimensions.edges(sizes), *dimensions.highest(sizes)):
            yield from self._required(choices, base)

    def _required(self, choices: list[Sizes], base: Case) -> Iterator[Case]:
        """Like `_first_of`, but a size that is too costly is recorded in `too_costly`."""
        costly = None
        for sizes in choices:
            if self._accepted.get(self._key(sizes, base.style)):
                return
            # A size is rounded down only if the source refuses it, and not because of its cost.
            if costly and max(sizes.values()) < max(costly.values()):
                break
            if self._is_costly(sizes):
                costly = costly or sizes
            elif case := self._attempt(sizes, base.style, base):
                yield case
                return
        if costly and costly not in self.too_costly:
            self.too_costly.append(costly)

    def _other_values(self, base: Case, style: Style) -> Iterator[Case]:
        styles = []
        if any(arrays.is_mask(spec, self._interface) for spec in self._interface.inputs):
            styles.append(replace(style, padded=False))
        # NaN agrees with NaN, which shows nothing. Square roots and logarithms need positive inputs.
        if any(map(has_nan, base.expected.values())):
            styles.append(replace(style, floats="positive"))
        if self._cost.is_cheap(base.sizes):
            styles.append(replace(style, floats="positive", padded=False))
            if style == Style():
                styles.append(Style(floats="negative", integers="signed"))
        yield from filter(None, (self._attempt(base.sizes, other, None) for other in styles))

    def _first_of(self, choices: Iterable[Sizes], base: Case) -> Iterator[Case]:
        """The case of the first choice that the source accepts, unless that has been made before."""
        for sizes in filter(self._cost.can_be_made, choices):
            if self._accepted.get(self._key(sizes, base.style)):
                return
            if case := self._attempt(sizes, base.style, base):
                yield case
                return

    def _attempt(self, sizes: Sizes, style: Style | None, base: Case | None) -> Case | None:
        key = self._key(sizes, style)
        if key in self._accepted:
            return None
        self._accepted[key] = False
        shapes = self._dimensions.shapes(sizes)
        if self._only_defined and not self._cost.estimate(sizes).is_defined:
            return None
        if style:
            feeds = arrays.seeded(self._interface, shapes, style)
        else:
            assert base is not None
            feeds = arrays.stretched(self._interface, base.feeds, shapes, Style())
        expected = self._run(feeds)
        if expected is None:
            return None
        return self._noted(Case(feeds, expected, sizes, style, base.sample if base else None))

    def _run(self, feeds: dict[str, Array]) -> Values | None:
        try:
            # A module may write to its inputs, or give a view of a buffer that its next run changes.
            results = self._source({name: array.copy() for name, array in feeds.items()})
        except (DamageError, StageError, CannotRunHere):
            raise
        except Exception as error:  # The source is any code, and refuses in its own way.
            print(f"{self._who} refuses {_inputs(feeds)}: {_reason(error)}")
            if isinstance(error, FunctionError):
                self._function_error = self._function_error or error
            self._refusals[1:] = [(_inputs(feeds), error)]
            return None
        return {
            name: np.array(v) if isinstance(v, np.ndarray | np.generic) else deepcopy(v)
            for name, v in results.items()
        }

    def _noted(self, case: Case) -> Case:
        self._accepted[self._key(case.sizes, case.style)] = True
        if case.sizes not in self._seen:
            self._seen.append(case.sizes)
        for name, size in case.sizes.items():
            self.sizes[name].add(size)
        return case

    def _key(self, sizes: Sizes, style: Style | None) -> object:
        """A key that is equal for two cases that would have the same values."""
        dtypes = [spec.dtype for spec in self._interface.inputs]
        if style and not any(map(is_float, dtypes)):
            style = replace(style, floats="signed")
        if style and not any("int" in dtype for dtype in dtypes):
            style = replace(style, integers="positive")
        return tuple(sorted(sizes.items())), style

    def _is_costly(self, sizes: Sizes) -> bool:
        """Whether `sizes` are too costly to run, and larger than any that have run."""
        has_run = any(all(sizes[name] <= size for name, size in seen.items()) for seen in self._seen)
        return not (has_run or self._cost.is_affordable(sizes))


def has_nan(value: object) -> bool:
    return isinstance(value, np.ndarray) and is_float(value.dtype) and bool(np.isnan(value).any())


def _inputs(feeds: Values) -> str:
    return ", ".join(f"{name}: {describe(array)}" for name, array in feeds.items()) or "no inputs"


def _reason(error: Exception) -> str:
    return f"{type(error).__name__}: {error}".removeprefix("ModelError: ").strip()[:600]
