"""Makes the arrays that a model is run on: from a seed, or from a sample."""

import math
import re
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from modelmake.core.base.errors import StageError, suggest
from modelmake.core.store.blobs import Store
from modelmake.core.store.bundle import Bundle
from modelmake.runtime.errors import InputError
from modelmake.runtime.tensors import Array, TensorSpec, is_float, spell
from modelmake.stage_args.dimensions import is_relation, terms_of
from modelmake.stages.samples import Sample, stored_samples
from modelmake.stages.verify.interface import Interface, Shapes
from modelmake.stages.verify.sizes import Dimensions

SAMPLE_LIMIT = 4 << 30
SAMPLE_REMEDY = "Correct that sample, or leave it out."
_MOST_BATCHES = 256

_LENGTH = r"(\b|_)len(s|gths?)?(\b|_)"
_WORDS = np.array(["a", "model", "Two words", "été", "42"], dtype=object)
# Where exponentials saturate or overflow. In 16 bits, a sum of a few squares of those would overflow.
_EXTREME_FLOATS = np.array([0, 0, 1, -1, 20, -20, 50, -50, 100, -100])
_EXTREME_HALVES = np.array([0, 0, 1, -1, 12, -12])
# Integers of these widths are inexact in float32, and the widest overflow int32.
_EXTREME_BITS = (25, 27, 31, 33)


@dataclass(frozen=True)
class Style:
    """The kind of values to draw."""

    floats: Literal["signed", "positive", "negative"] = "signed"
    integers: Literal["positive", "signed", "binary", "ones", "zeros"] = "positive"
    padded: bool = True
    """Whether sequences end in padding."""
    inverted: bool = False
    """Whether boolean masks mean the opposite of what their names suggest."""
    extremes: int = 0
    """The number, from 1 up, of a draw that has zeros, ±100 and large integers among its values."""


def is_mask(spec: TensorSpec, interface: Interface) -> bool:
    named = re.search("mask(?!ed_(im|lat))", spec.name.lower()) and spec.dtype not in ("string", "uint8")
    return bool(named or spec.dtype == "bool") and interface.index_limits.get(spec.name, 0) <= 2


def size_in_bytes(interface: Interface, shapes: Shapes) -> int:
    dtypes = {
        spec.name: np.dtype(object if spec.dtype == "string" else spec.dtype) for spec in interface.inputs
    }
    return sum(math.prod(shape) * dtypes[name].itemsize for name, shape in shapes.items())


def seeded(interface: Interface, shapes: Shapes, style: Style) -> dict[str, Array]:
    """An array for each of `shapes`. The same arguments give the same values."""
    if (size := size_in_bytes(interface, shapes)) > SAMPLE_LIMIT:
        listed = ", ".join(spell(name, shape) for name, shape in shapes.items())
        raise StageError(
            f"one sample of {listed} would take {size / (1 << 30):.1f} GiB, and the limit is 4 GiB.\n"
            "Use smaller example sizes, give `samples`, or set verify=False."
        )
    feeds = {}
    for spec in interface.inputs:
        if spec.name in shapes:
            shape = shapes[spec.name]
            rng = np.random.default_rng([zlib.crc32(spec.name.encode()), *shape])
            values = _draw(rng, spec, interface, shapes, style)
            if style.extremes and takes_extremes(spec, interface):
                values = _with_extremes(
                    np.random.default_rng([int(rng.integers(1 << 32)), style.extremes]), spec, shape
                )
            feeds[spec.name] = np.asarray(values, None if spec.dtype == "string" else spec.dtype, order="C")
    return feeds


def takes_extremes(spec: TensorSpec, interface: Interface) -> bool:
    """Whether the input is a number of any size, and not a mask, an index, a position or a length."""
    if is_mask(spec, interface) or spec.name in interface.moderate_inputs:
        return False
    is_place = spec.name in interface.index_limits or re.search(f"position|{_LENGTH}", spec.name.lower())
    return is_float(spec.dtype) or (spec.dtype in ("int32", "int64") and not is_place)


def _with_extremes(rng: np.random.Generator, spec: TensorSpec, shape: tuple[int, ...]) -> Array:
    if is_float(spec.dtype):
        pool = _EXTREME_FLOATS if np.dtype(spec.dtype).itemsize > 2 else _EXTREME_HALVES
        return np.where(rng.random(shape) < 0.75, rng.choice(pool, shape), rng.standard_normal(shape))
    bits = rng.choice([n for n in _EXTREME_BITS if n < np.iinfo(spec.dtype).bits], shape)
    large = rng.integers(1 << (bits - 1), 1 << bits)
    return np.asarray(
        np.where(rng.random(shape) < 0.5, large, rng.integers(1, 10, shape)) * rng.choice([-1, 1], shape)
    )


def _draw(
    rng: np.random.Generator, spec: TensorSpec, interface: Interface, shapes: Shapes, style: Style
) -> Array:
    shape = shapes[spec.name]
    if spec.dtype == "string":
        return np.asarray(rng.choice(_WORDS, shape), dtype=object)
    if is_mask(spec, interface):
        return _mask(spec, shape, style, _past_of(spec, interface, shapes))
    if is_float(spec.dtype) or "complex" in spec.dtype:
        dtype = np.float64 if spec.dtype == "float64" else np.float32
        if style.floats == "signed":
            return rng.standard_normal(shape, dtype)
        return (0.02 + 0.96 * rng.random(shape, dtype)) * (1 if style.floats == "positive" else -3)
    if style.integers in ("ones", "zeros"):
        return np.full(shape, style.integers == "ones")
    if style.integers == "binary":
        return rng.integers(0, 2, shape)
    return _integers(rng, spec, interface, shapes, style)


def _integers(
    rng: np.random.Generator, spec: TensorSpec, interface: Interface, shapes: Shapes, style: Style
) -> Array:
    shape, name, limit = shapes[spec.name], spec.name.lower(), interface.index_limits.get(spec.name)
    if limit is None and spec.dtype in ("uint8", "int8"):
        info = np.iinfo(spec.dtype)
        return rng.integers(info.min, info.max, shape, spec.dtype, endpoint=True)
    if shape and "position" in name:
        # New tokens come after the past, at the end of a mask that covers both.
        masks = [other.name for other in interface.inputs if _terms(other, interface)]
        end = max([shape[-1], *(shapes[mask][-1] for mask in masks if mask in shapes)])
        return np.broadcast_to(np.arange(end - shape[-1], end) % (limit or end or 1), shape).copy()
    if len(shape) == 1 and re.search(_LENGTH, name):
        longest = min((other[1] for other in shapes.values() if len(other) > 1), default=1)
        return _lengths(shape[0], longest, style.padded, keep_whole=True)
    if limit is not None:
        values = rng.integers(0, min(limit, np.iinfo(spec.dtype).max), shape)
    else:
        values = rng.integers(1, 10, shape)
        if style.integers == "signed" and not spec.dtype.startswith("u"):
            return np.asarray(values * rng.choice([-1, 1], shape))
    # Models that have no mask find the padding by its id, which is nearly always 0.
    return values * _kept(shape, style.padded, keep_whole=True) if len(shape) > 1 else values


def _terms(spec: TensorSpec, interface: Interface) -> list[int | str]:
    """The terms of a mask's length, if that is a sum such as "past+seq"."""
    length = spec.shape[-1] if spec.shape and is_mask(spec, interface) else None
    return terms_of(str(length)) if is_relation(length, interface.dimensions) else []


def _past_of(spec: TensorSpec, interface: Interface, shapes: Shapes) -> int:
    """How many of a mask's first places are sure to be in the past, whichever term of its length that is."""
    names = [term for term in _terms(spec, interface) if isinstance(term, str)]
    sizes = Dimensions(interface).measure(shapes) if names else {}
    return min((sizes.get(name, 0) for name in names), default=0)


def _mask(spec: TensorSpec, shape: tuple[int, ...], style: Style, past: int) -> Array:
    # True may mean "keep" or "hide". With both in each row, neither reading hides a whole row.
    keep_whole = spec.dtype != "bool"
    if past:
        # A decoder's padding is on the left, in its past, and never hides a new token.
        kept = np.ones(shape, bool)
        kept[..., :past] = _kept((*shape[:-1], past + 1), style.padded, keep_whole=keep_whole)[..., :0:-1]
    elif shape:
        kept = _kept(shape, style.padded, keep_whole=keep_whole)
    else:
        kept = np.array(style.padded or keep_whole)
    if keep_whole:
        return kept
    return kept ^ (("pad" in spec.name.lower()) != style.inverted)


def _kept(shape: tuple[int, ...], padded: bool, *, keep_whole: bool) -> Array:
    """True up to each row's length. Padding on the left would leave a causal model nothing to attend to."""
    lengths = _lengths(math.prod(shape[:-1]), shape[-1], padded, keep_whole=keep_whole)
    return np.asarray(np.arange(shape[-1]) < lengths[:, None]).reshape(shape)


def _lengths(rows: int, longest: int, padded: bool, *, keep_whole: bool) -> Array:
    if not padded or longest < 2:
        return np.full(rows, longest)
    lengths = 1 + (longest // 2 + np.arange(rows) * 3) % (longest - 1)
    if keep_whole and rows > 1:
        lengths[0] = longest
    return lengths


def resized(array: Array, shape: tuple[int, ...]) -> Array:
    """Cut `array` to `shape`, and repeat it where it is too short."""
    for axis, size in enumerate(shape):
        if size != array.shape[axis]:
            if not array.size:
                return np.zeros(shape, array.dtype)
            array = array.take(np.arange(size), axis, mode="wrap")
    return array


def _refitted(spec: TensorSpec, interface: Interface, array: Array, shapes: Shapes) -> Array:
    """A sample's array at another shape. Values that cutting or repeating would spoil are drawn anew."""
    shape = shapes[spec.name]
    if array.shape == shape:
        return array
    if not array.size:
        return seeded(interface, {spec.name: shape}, Style())[spec.name]
    new = resized(array, shape)
    if is_mask(spec, interface) and array.ndim == 2 and np.isin(array, (0, 1)).all() and array.any(1).all():
        is_shifted = bool(_terms(spec, interface)) and shape[1] != array.shape[1]
        if (is_shifted and array[:, -1].all()) or (spec.dtype != "bool" and not new.any(1).all()):
            return np.ones(shape, array.dtype)
    return new


def stretched(
    interface: Interface, sample: Mapping[str, Array], shapes: Shapes, style: Style
) -> dict[str, Array]:
    """A sample at other sizes, and with padding if it had none."""
    feeds = {}
    for spec in interface.inputs:
        array, shape = sample[spec.name], shapes[spec.name]
        if spec.shape is None:
            feeds[spec.name] = array
        elif is_mask(spec, interface):
            is_full = spec.dtype != "bool" and array.ndim == 2 and (array == 1).all()
            feeds[spec.name] = (
                _mask(spec, shape, style, _past_of(spec, interface, shapes)).astype(array.dtype)
                if is_full
                else _refitted(spec, interface, array, shapes)
            )
        else:
            feeds[spec.name] = grown = _refitted(spec, interface, array, shapes)
            # Equal rows would hide a model that mixes them up.
            if shape and shape[0] > len(array) and (is_float(spec.dtype) or spec.dtype == "uint8"):
                grown[len(array) :] = grown[len(array) :] * 0.75
    return feeds


@dataclass(frozen=True)
class Samples:
    """Real inputs. Those that a target inherits are cut to its shapes and ranges; its own must fit."""

    store: Store
    bundle: Bundle
    inherited: bool

    @classmethod
    def first(cls, store: Store, *bundles: Bundle | None, inherited: bool) -> "Samples | None":
        """The samples of the first bundle that has any. A composite's inherited bundle may be empty."""
        return next((cls(store, bundle, inherited) for bundle in bundles if bundle and bundle.files), None)

    def fitted(self, interface: Interface) -> Iterator[Sample]:
        """Each sample as feeds. An input that an inherited sample lacks is seeded."""
        dimensions = Dimensions(interface)
        for label, arrays in self._in_batches(interface):
            try:
                feeds = self._fit(interface, arrays)
            except InputError as error:
                raise StageError(f"the sample {label} does not fit the model: {error}") from error
            given = dimensions.measure({name: array.shape for name, array in feeds.items()})
            shapes = dimensions.shapes(next(dimensions.examples()) | given)
            lacking = {name: shape for name, shape in shapes.items() if name not in feeds}
            yield label, feeds | seeded(interface, lacking, Style())

    def _in_batches(self, interface: Interface) -> Iterator[Sample]:
        """The samples. An inherited one is split into batches if it has more rows than the model takes."""
        if not self.inherited:
            yield from stored_samples(self.store, self.bundle)
            return
        bounded = Dimensions(interface).bounded
        for label, arrays in stored_samples(self.store, self.bundle):
            taken = {}
            for spec in interface.inputs:
                if spec.shape and spec.name in arrays and len(spec.shape) == arrays[spec.name].ndim:
                    rows, size = len(arrays[spec.name]), spec.shape[0]
                    most = size if isinstance(size, int) else bounded(spec.dimension_names()[0], rows)
                    taken[spec.name] = rows, most
            cuts = {(rows, most) for rows, most in taken.values() if 0 < most < rows}
            if len(cuts) != 1:
                yield label, arrays
                continue
            ((rows, most),) = cuts
            for start in range(0, min(rows, _MOST_BATCHES * most), most):
                batch = {
                    n: arrays[n][start : start + most] for n, cut in taken.items() if cut == (rows, most)
                }
                yield f"{label}, from row {start}" if start else label, {**arrays, **batch}

    def _fit(self, interface: Interface, arrays: Mapping[str, Array]) -> dict[str, Array]:
        feeds, dimensions = {}, Dimensions(interface)
        for spec in interface.inputs:
            if spec.name not in arrays:
                if self.inherited:
                    continue
                held = ", ".join(f'"{name}"' for name in arrays)
                spare = arrays.keys() - {other.name for other in interface.inputs}
                raise InputError(
                    f'it has no array "{spec.name}", only {held}.{suggest(spec.name, sorted(spare))}\n'
                    "Name each array as the input that it is for."
                )
            feeds[spec.name] = spec.cast(arrays[spec.name])
        given = [spec for spec in interface.inputs if spec.name in feeds]
        if self.inherited:
            ranked = [s for s in given if s.shape is not None and len(s.shape) == feeds[s.name].ndim]
            shapes = dimensions.nearest({spec.name: feeds[spec.name].shape for spec in ranked})
            feeds |= {spec.name: _refitted(spec, interface, feeds[spec.name], shapes) for spec in ranked}
        for spec in given:
            if not spec.fits(feeds[spec.name].shape):
                raise spec.misfit(feeds[spec.name])
        if fault := dimensions.fault({name: array.shape for name, array in feeds.items()}):
            raise InputError(f"{fault}\n{SAMPLE_REMEDY}")
        return feeds
