"""Reads samples into the store, and back out, one at a time.

The bundle's files are "<index>/<input name>", each a .npy file, and `data["names"]` labels each sample.
"""

import io
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from modelmake.core.bundle import Bundle, StoredFile
from modelmake.core.errors import StageError
from modelmake.core.job import Job, Outputs
from modelmake.core.paths import files_under
from modelmake.core.store import Store
from modelmake.runtime.arrays import load_arrays, storable
from modelmake.runtime.model import Array, InputError
from modelmake.stages import user_code
from modelmake.stages.download.impostors import refuse_lfs_pointer

Sample = tuple[str, dict[str, Array]]


def run(job: Job, *, sources: Sequence[Mapping[str, Any]]) -> Outputs:
    files: dict[str, StoredFile] = {}
    names: list[str] = []
    for source in sources:
        label, before = source["label"], len(names)
        for name, arrays in _call(source["code"]) if "code" in source else _read(source["paths"], label):
            if not arrays:
                raise StageError(f"{name} holds no arrays. A sample has one for each input, under its name.")
            for key, array in sorted(arrays.items()):
                encoded = io.BytesIO()
                np.save(encoded, np.asarray(array, order="C"), allow_pickle=False)
                files[f"{len(names)}/{key}"] = job.store.put(encoded.getbuffer())
            names.append(name)
        if len(names) == before:
            raise StageError(f"{label or 'the glob'} gives no samples. At least one is needed.")
    return {"samples": Bundle(files, {"names": names})}


def stored_samples(store: Store, samples: Bundle) -> Iterator[Sample]:
    """Each sample's label and arrays. Only one is in memory at a time."""
    members: dict[int, dict[str, StoredFile]] = {}
    for path, file in samples.files.items():
        index, _, name = path.partition("/")
        members.setdefault(int(index), {})[name] = file
    for position, files in sorted(members.items()):
        arrays = {name: np.load(io.BytesIO(store.read(file))) for name, file in files.items()}
        yield samples.data["names"][position], arrays


def _read(paths: Sequence[Path], label: str | None) -> Iterator[Sample]:
    for path in paths:
        name = label or os.path.relpath(path)
        if not path.is_dir():
            yield name, _read_npz(path, name)
            continue
        for member in files_under(path):
            if member.lower().endswith(".npz"):
                yield f"{name}/{member}", _read_npz(path / member, f"{name}/{member}")


def _read_npz(path: Path, label: str) -> dict[str, Array]:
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


def _call(reference: str) -> Iterator[Sample]:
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
