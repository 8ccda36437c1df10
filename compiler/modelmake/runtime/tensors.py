"""Arrays, and the specs of a model's inputs and outputs."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from modelmake.runtime.errors import InputError

Array: TypeAlias = NDArray[Any]
Values: TypeAlias = Mapping[str, Any]
"""Inputs or outputs by name. They are arrays, but for ONNX's sequences and maps."""


@dataclass(frozen=True)
class TensorSpec:
    """One input or output."""

    name: str
    dtype: str
    """The dtype as numpy spells it, or "string".

    A value that is no tensor has its kind: "sequence", "map".
    """
    shape: tuple[int | str | None, ...] | None
    """A dynamic dimension is its name, or None. The whole is None if even the rank is unknown."""

    @classmethod
    def described(cls, entry: Mapping[str, Any]) -> "TensorSpec":
        """Read an entry of a manifest's `inputs` or `outputs`."""
        return cls(entry["name"], entry["dtype"], None if entry["shape"] is None else tuple(entry["shape"]))

    def __str__(self) -> str:
        return self.dtype if self.shape is None else spell(self.dtype, self.shape)

    @property
    def is_tensor(self) -> bool:
        return self.dtype not in ("sequence", "map", "optional", "sparse_tensor", "unknown")

    def dimension_names(self) -> list[str]:
        """The name of each axis, as the keyword `ranges` spells it."""
        sizes = enumerate(self.shape or ())
        return [
            s if isinstance(s, str) and s != "?" else dimension_name(self.name, axis) for axis, s in sizes
        ]

    def fits(self, shape: tuple[int, ...]) -> bool:
        if self.shape is None:
            return True
        pairs = zip(self.shape, shape, strict=False)
        return len(shape) == len(self.shape) and all(a == b for a, b in pairs if isinstance(a, int))

    def cast(self, value: Any) -> Array:
        """Convert a value to an array of this dtype, if that loses nothing but a float's last digits."""
        array = np.asarray(value)
        if self.dtype == "string":
            if array.dtype.kind in "OUS":
                return array.astype(str).astype(object)
        elif array.dtype == self.dtype:
            return array
        elif is_float(array.dtype) and is_float(self.dtype):
            return array.astype(self.dtype)
        # Integers in an array for a float input are more often an image that was never scaled.
        elif array.dtype.kind in "biu" and not (is_float(self.dtype) and isinstance(value, np.ndarray)):
            converted = array.astype(self.dtype)
            if np.array_equal(converted, array):
                return converted
        raise self.misfit(array)

    def misfit(self, array: Array) -> InputError:
        return InputError(f'input "{self.name}" must be {self}, not {describe(array)}.')


def dimension_name(tensor: str, axis: int) -> str:
    """The name for a dimension that has none of its own."""
    return f"{tensor}[{axis}]"


def is_float(dtype: Any) -> bool:
    """True for bfloat16 and its kin too, which numpy does not count as floating."""
    return "float" in str(dtype)


def epsilon(dtype: Any) -> float:
    return float(ml_dtypes.finfo(np.dtype(dtype)).eps)  # type: ignore[no-untyped-call]


def spell(dtype: object, shape: Iterable[int | str | None]) -> str:
    return f"{dtype}[{','.join('?' if size is None else str(size) for size in shape)}]"


def describe(array: Array) -> str:
    return spell("string" if array.dtype.kind in "OUS" else array.dtype.name, array.shape)
