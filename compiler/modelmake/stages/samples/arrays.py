"""Samples that are arrays already: .npz files, and what a function yields."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from modelmake.core.base.errors import StageError
from modelmake.runtime.arrays import load_arrays, storable
from modelmake.runtime.errors import InputError
from modelmake.runtime.tensors import Array
from modelmake.stages import user_code
from modelmake.stages.file_checks.placeholders import refuse_lfs_pointer

Sample = tuple[str, dict[str, Array]]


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
