"""Finds a few inputs that the source accepts, and that between them would show a wrong artifact."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from modelmake.core.errors import DamageError, StageError
from modelmake.runtime.model import Array, CannotRunHere, Values, describe, is_float
from modelmake.stages.verify import feeds as arrays
from modelmake.stages.verify.feeds import Samples, Style
from modelmake.stages.verify.sizes import Dimensions, Sizes
from modelmake.stages.verify.subject import Interface, Runner

# Input elements times weight bytes, up to which a case is cheap enough to run without a special reason.
# It is about one image through ResNet-50. Time would be a better guide, but is not repeatable.
_CHEAP = 1 << 44
_LEAST_WEIGHT_BYTES = 16 << 20

_FALLBACK_STYLES = (
    Style(),
    Style(floats="positive", padded=False),
    Style(integers="binary"),
    Style(floats="positive", integers="ones", padded=False),
    Style(floats="positive", integers="zeros", padded=False),
)


@dataclass(frozen=True)
class Case:
    feeds: dict[str, Array]
    expected: Values
    """What the source gives."""
    sizes: Sizes
    style: Style | None = None
    """How it was drawn, if it was seeded."""
    sample: str | None = None
    """The label of the sample that it comes from."""
    is_real: bool = False
    """It is a sample, at the sample's own sizes."""

    def __str__(self) -> str:
        origin = f"{self.sample}{'' if self.is_real else ', resized'}" if self.sample else "seeded"
        return f"{_inputs(self.feeds)} ({origin})"


class Cases:
    """Runs `source` to find them. Only what it refuses is skipped."""

    def __init__(self, source: Runner, interface: Interface, samples: Samples | None, who: str) -> None:
        self._source = source
        self._interface = interface
        self._samples = samples
        self._who = who
        self._dimensions = Dimensions(interface)
        self._accepted: dict[object, bool] = {}
        self._refusals: list[tuple[str, Exception]] = []
        self.sizes: dict[str, set[int]] = {name: set() for name in self._dimensions.names}
        """The sizes that each dimension has had so far."""

    def __iter__(self) -> Iterator[Case]:
        """The first case is at the example shape. None is made before it is asked for."""
        base = None
        for case in self._real(self._samples) if self._samples else [self._first_seeded()]:
            base = base or case
            yield case
        assert base is not None
        yield from self._other_sizes(base)
        if base.style:
            yield from self._other_values(base, base.style)

    def one(self) -> Case:
        """A single case. A large model gets a batch of one, if it takes that."""
        sizes = next(self._dimensions.examples())
        if not (self._samples or self._is_cheap(sizes)):
            smaller = self._dimensions.unbatched(sizes)
            if self._within_limit(smaller) and (case := self._attempt(smaller, Style(), None)):
                return case
            self._accepted.clear()
            self._refusals.clear()
        return next(iter(self))

    def restyled(self, case: Case, style: Style) -> Case | None:
        """`case` drawn in another way, even if that was given before."""
        self._accepted.pop(self._key(case.sizes, style), None)
        return self._attempt(case.sizes, style, None)

    def _real(self, samples: Samples) -> Iterator[Case]:
        for label, feeds in samples.fitted(self._interface):
            expected = self._run(feeds)
            if expected is None:
                inputs, error = self._refusals[-1]
                raise StageError(
                    f"{self._who} cannot run on the sample {label} ({inputs}):\n  {_reason(error)}\n"
                    "Correct that sample, or leave it out."
                ) from error
            sizes = self._dimensions.measure({name: array.shape for name, array in feeds.items()})
            yield self._noted(Case(feeds, expected, sizes, sample=label, is_real=True))

    def _first_seeded(self) -> Case:
        for sizes, style in product(self._dimensions.examples(), _FALLBACK_STYLES):
            if (not self._accepted or self._within_limit(sizes)) and (
                case := self._attempt(sizes, style, None)
            ):
                return case
        inputs, error = self._refusals[0]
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
        if len(sizes) > 1 and all(dimensions.allows(name, 1) for name in sizes):
            yield from self._first_of([dict.fromkeys(sizes, 1)], base)
        for name in sizes:
            for choices in dimensions.edges(name, sizes):
                yield from self._first_of(choices, base)
            for choices in dimensions.further(name, sizes):
                yield from self._first_of(filter(self._is_cheap, choices), base)

    def _other_values(self, base: Case, style: Style) -> Iterator[Case]:
        styles = []
        if any(arrays.is_mask(spec, self._interface) for spec in self._interface.inputs):
            styles.append(replace(style, padded=False))
        # NaN agrees with NaN, which shows nothing. Square roots and logarithms need positive inputs.
        if any(map(has_nan, base.expected.values())):
            styles.append(replace(style, floats="positive"))
        if self._is_cheap(base.sizes):
            styles.append(replace(style, floats="positive", padded=False))
            if style == Style():
                styles.append(Style(floats="negative", integers="signed"))
        yield from filter(None, (self._attempt(base.sizes, other, None) for other in styles))

    def _first_of(self, choices: Iterable[Sizes], base: Case) -> Iterator[Case]:
        """The first choice that the source accepts, unless that was given before."""
        for sizes in filter(self._within_limit, choices):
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
            self._refusals[1:] = [(_inputs(feeds), error)]
            return None
        return {
            name: np.array(v) if isinstance(v, np.ndarray | np.generic) else v for name, v in results.items()
        }

    def _noted(self, case: Case) -> Case:
        self._accepted[self._key(case.sizes, case.style)] = True
        for name, size in case.sizes.items():
            self.sizes[name].add(size)
        return case

    def _key(self, sizes: Sizes, style: Style | None) -> object:
        """Equal for two cases that would have the same values."""
        dtypes = [spec.dtype for spec in self._interface.inputs]
        if style and not any(map(is_float, dtypes)):
            style = replace(style, floats="signed")
        if style and not any("int" in dtype for dtype in dtypes):
            style = replace(style, integers="positive")
        return tuple(sorted(sizes.items())), style

    def _within_limit(self, sizes: Sizes) -> bool:
        return arrays.size_in_bytes(self._interface, self._dimensions.shapes(sizes)) <= arrays.SAMPLE_LIMIT

    def _is_cheap(self, sizes: Sizes) -> bool:
        return (
            self._dimensions.elements(sizes) * max(self._interface.weight_bytes, _LEAST_WEIGHT_BYTES)
            <= _CHEAP
        )


def has_nan(value: object) -> bool:
    return isinstance(value, np.ndarray) and is_float(value.dtype) and bool(np.isnan(value).any())


def _inputs(feeds: Values) -> str:
    return ", ".join(f"{name}: {describe(array)}" for name, array in feeds.items()) or "no inputs"


def _reason(error: Exception) -> str:
    return f"{type(error).__name__}: {error}".removeprefix("ModelError: ").strip()[:600]
