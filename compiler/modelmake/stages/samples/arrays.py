"""Samples that are arrays already: .npz files, and what a function yields."""

import math
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np

from modelmake.core.base.errors import StageError
from modelmake.runtime.arrays import load_arrays, storable
from modelmake.runtime.errors import InputError
from modelmake.runtime.tensors import Array
from modelmake.stages import user_code
from modelmake.stages.file_checks.placeholders import refuse_lfs_pointer

Sample = tuple[str, dict[str, Array]]

_CHUNK = 1 << 20


def read_npz(path: Path, label: str) -> dict[str, Array]:
    refuse_lfs_pointer(path, label)
    try:
        arrays = load_arrays(path, label)
    except InputError as error:
        raise StageError(str(error)) from error
    if not isinstance(arrays, dict):
        raise StageError(
            f"{label} is one array with no name, and a sample is an .npz file.\n"
            "Write it with numpy.savez(path, input_name=array, ...)."
        )
    return arrays


class StreamedArray:
    """An array in an .npz file, whose rows are read as they are iterated over."""

    def __init__(self, path: Path, member: str, label: str) -> None:
        self._path, self._member, self._label = path, member, label
        with self._opened() as file:
            version = np.lib.format.read_magic(file)
            header = (
                np.lib.format.read_array_header_1_0
                if version == (1, 0)
                else np.lib.format.read_array_header_2_0
            )
            self.shape, self._is_by_column, self._dtype = header(file)
            self._start = file.tell()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        with self._opened() as file:
            return np.lib.format.read_array(file, allow_pickle=False)

    def __iter__(self) -> Iterator[Array]:
        size = math.prod(self.shape[1:]) * self._dtype.itemsize
        if self._is_by_column or self._dtype.hasobject or not size:
            yield from np.asarray(self)
            return
        at_once = max(_CHUNK // size, 1)
        with self._opened() as file:
            file.read(self._start)
            for start in range(0, self.shape[0], at_once):
                rows = min(at_once, self.shape[0] - start)
                yield from np.frombuffer(bytearray(file.read(rows * size)), self._dtype).reshape(
                    rows, *self.shape[1:]
                )

    @contextmanager
    def _opened(self) -> Iterator[IO[bytes]]:
        try:
            with zipfile.ZipFile(self._path) as archive, archive.open(self._member) as file:
                yield file
        except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            raise StageError(
                f"{self._label} is damaged, or holds more than plain arrays: {error}\n"
                "Write it with numpy.savez(path, input_name=array, ...)."
            ) from error


def stream_npz(path: Path, label: str) -> dict[str, Any]:
    """The arrays of an .npz file, none of which is in memory yet."""
    if not zipfile.is_zipfile(path):
        return read_npz(path, label)
    with zipfile.ZipFile(path) as archive:
        return {name.removesuffix(".npy"): StreamedArray(path, name, label) for name in archive.namelist()}


def call_function(reference: str) -> Iterator[Sample]:
    function = user_code.load(reference)
    given = function() if callable(function) else function
    samples = [given] if isinstance(given, Mapping) or not isinstance(given, Iterable) else given
    for number, sample in enumerate(samples, 1):
        label = f"{reference} #{number}"
        if not isinstance(sample, Mapping):
            raise StageError(
                f"{reference} gave a {type(sample).__name__}.\n"
                'It must yield a dict of arrays for each sample: {"input name": array}.'
            )
        yield label, {str(name): _array(value, f'"{name}" in {label}') for name, value in sample.items()}


def _array(value: Any, label: str) -> Array:
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        value = value.float() if "bfloat16" in str(value.dtype) else value
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise StageError(f"{label} is not an array: {error}") from error
    is_opaque = array.dtype.kind == "O" and not all(isinstance(item, str) for item in array.flat)
    if is_opaque or isinstance(value, bytes):
        raise StageError(f"{label} is not an array of numbers or strings.")
    return storable(array)
