"""A model's inputs and outputs as plain arrays, and as .npz files."""

import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from modelmake.runtime.errors import InputError
from modelmake.runtime.tensors import Array, Values


def tensors_in(label: str, value: Any) -> Iterator[tuple[str, Array]]:
    """The arrays in an output, which may be a sequence, a map, or absent."""
    if isinstance(value, list | tuple):
        for index, item in enumerate(value):
            yield from tensors_in(f"{label}[{index}]", item)
    elif isinstance(value, dict):
        keys = sorted(value)
        yield f"{label}.keys", np.array(keys)
        yield f"{label}.values", np.array([value[key] for key in keys], np.float32)
    elif value is not None:
        yield label, np.asarray(value)


def flattened(values: Values) -> dict[str, Array]:
    return {label: array for name, value in values.items() for label, array in tensors_in(name, value)}


def storable(array: Array) -> Array:
    """Cast an array to a dtype that the .npy format can name without pickling."""
    if array.dtype.kind == "O":
        return array.astype(str)
    return array.astype(np.float32) if array.dtype.name == "bfloat16" else array


def load_arrays(path: Path, label: str) -> Array | dict[str, Array]:
    """The array of a .npy file, or those of an .npz file. Nothing is unpickled."""
    remedy = "Write it with numpy.savez(path, input_name=array, ...), or one array with numpy.save."
    try:
        with path.open("rb") as file:
            if not file.read(6).startswith((b"PK", b"\x93NUMPY")):
                raise InputError(f"{label} is neither an .npz nor a .npy file.\n{remedy}")
            file.seek(0)
            loaded = np.load(file, allow_pickle=False)
            return (
                loaded if isinstance(loaded, np.ndarray) else {n: np.asarray(loaded[n]) for n in loaded.files}
            )
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"cannot read {label}: {error.strerror or error}.") from error
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{label} is damaged, or holds more than plain arrays: {error}\n{remedy}") from error


def save_arrays(path: Path, values: Values) -> None:
    # numpy.savez takes the names as keywords, and so refuses an array called "file".
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in flattened(values).items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, storable(array), allow_pickle=False)
