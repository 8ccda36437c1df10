"""Fits samples that were made for a source to the sizes at which a converted model has been fixed."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import cycle, groupby, islice
from typing import Any, TypeVar

import numpy as np

from modelmake.core.base.errors import StageError, suggest
from modelmake.runtime.tensors import Array, TensorSpec
from modelmake.stage_args.dimensions import Relations, names_of, size_of, terms_of
from modelmake.stages.samples.arrays import Sample

T = TypeVar("T")


def batches(items: Iterable[T], size: int) -> Iterator[list[T]]:
    """The items in lists of `size`. The last is filled up by repeating its items."""
    rest = iter(items)
    while batch := list(islice(rest, size)):
        yield list(islice(cycle(batch), size))


def batch_label(labels: Sequence[str]) -> str:
    more = len(set(labels)) - 1
    return f"{labels[0]} and {more} more" if more else labels[0]


class Fitter:
    """Cuts, pads and regroups samples along the axes that were dynamic. Other misfits stay."""

    def __init__(
        self, inputs: Sequence[TensorSpec], declared: Mapping[str, Any], channels_last: Collection[str]
    ) -> None:
        dims = [dim for shape in declared.values() for dim in shape if isinstance(dim, str)]
        self._relations = Relations(declared, {name for dim in dims for name in names_of(dim)})
        self._inputs = [spec for spec in inputs if spec.name in declared]
        self._declared, self._channels_last = declared, channels_last
        leading = {(*declared[spec.name][:1], *(spec.shape or ())[:1]) for spec in self._inputs}
        only = next(iter(leading)) if len(leading) == 1 else ()
        self._batch = int(only[1] or 1) if only and not isinstance(only[0], int) else None

    def samples(self, samples: Iterable[Sample]) -> Iterator[Sample]:
        if not self._inputs:
            yield from samples
            return
        fitted = ((label, self._fitted(label, arrays)) for label, arrays in samples)
        for regroups, group in groupby(fitted, self._has_other_batch):
            if not regroups:
                yield from group
                continue
            for batch in batches((row for sample in group for row in _rows(*sample)), self._batch or 1):
                stacked = {name: np.stack([arrays[name] for _, arrays in batch]) for name in batch[0][1]}
                yield batch_label([label for label, _ in batch]), stacked

    def _has_other_batch(self, sample: Sample) -> bool:
        arrays = sample[1]
        if self._batch is None or any(
            arrays[spec.name].shape[1:] != (spec.shape or ())[1:] or not arrays[spec.name].ndim
            for spec in self._inputs
        ):
            return False
        counts = {len(array) for array in arrays.values()}
        return len(counts) == 1 and counts.isdisjoint({0, self._batch})

    def _fitted(self, label: str, arrays: Mapping[str, Array]) -> dict[str, Array]:
        if missing := [spec.name for spec in self._inputs if spec.name not in arrays]:
            held = ", ".join(f'"{other}"' for other in arrays)
            raise StageError(
                f'the sample {label} has no array "{missing[0]}", only {held}.'
                f"{suggest(missing[0], arrays.keys() - self._declared.keys())}\n"
                "Name each array as the input that it is for."
            )
        arrays = {spec.name: self._laid_out(spec, arrays[spec.name]) for spec in self._inputs}
        shapes = {name: array.shape for name, array in arrays.items()}
        if fault := self._relations.fault(shapes):
            raise StageError(
                f"the sample {label} does not fit the model: {fault}\nCorrect that sample, or leave it out."
            )
        given = self._relations.measure(shapes)
        return {spec.name: self._sized(spec, arrays[spec.name], given) for spec in self._inputs}

    def _laid_out(self, spec: TensorSpec, array: Array) -> Array:
        shape: Any = spec.shape
        is_image = spec.name in self._channels_last and array.ndim == len(shape)
        is_last = is_image and array.shape[1] != shape[1] == array.shape[3]
        return array.transpose(0, 3, 1, 2) if is_last else array

    def _by_terms(self, spec: TensorSpec, array: Array, given: Mapping[str, int]) -> Array:
        """Cut or pad each term of a sum on its own, so that a mask of "past+seq" stays in line with both."""
        fixed = self._relations.measure({other.name: other.shape or () for other in self._inputs})
        for axis, dim in enumerate(self._declared[spec.name]):
            if dim in self._relations.formulas and (terms := terms_of(dim)):
                pieces = np.split(array, np.cumsum([size_of(term, given) for term in terms[:-1]]), axis)
                for index, term in enumerate(terms):
                    sizes = list(pieces[index].shape)
                    sizes[axis] = size_of(term, fixed)
                    pieces[index] = _cut_or_padded(pieces[index], sizes, is_tiled=False)
                array = np.concatenate(pieces, axis)
        return array

    def _sized(self, spec: TensorSpec, array: Array, given: Mapping[str, int]) -> Array:
        shape: Any = spec.shape
        is_related = any(dim in given for dim in self._declared[spec.name])
        if array.ndim != len(shape) or not (array.size or is_related):
            return array
        if len(given) == len(self._relations.names):
            array = self._by_terms(spec, array, given)
        dynamic = [not isinstance(size, int) for size in self._declared[spec.name]]
        dynamic[:1] = [is_dynamic and self._batch is None for is_dynamic in dynamic[:1]]
        sizes = [new if free else old for old, new, free in zip(array.shape, shape, dynamic, strict=True)]
        if sizes == list(array.shape):
            return array
        # Zeros are padding in ids and in masks. An image is tiled, since black would narrow its ranges.
        return _cut_or_padded(array, sizes, is_tiled=array.ndim == 4 and array.size > 0)


def _cut_or_padded(array: Array, sizes: Sequence[int], *, is_tiled: bool) -> Array:
    array = array[tuple(slice(size) for size in sizes)]
    lacking = [(0, size - old) for old, size in zip(array.shape, sizes, strict=True)]
    return np.pad(array, lacking, "wrap") if is_tiled else np.pad(array, lacking)


def _rows(label: str, arrays: Mapping[str, Array]) -> Iterator[Sample]:
    count = len(next(iter(arrays.values())))
    for index in range(count):
        yield f"{label}[{index}]" if count > 1 else label, {name: a[index] for name, a in arrays.items()}
