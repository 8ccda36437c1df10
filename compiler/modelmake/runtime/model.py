"""What every format has in common: a signature, and a call that is checked against it."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from modelmake.core.errors import ModelmakeError, UsageError, suggest

Array: TypeAlias = NDArray[Any]
Values: TypeAlias = Mapping[str, Any]
"""Inputs or outputs by name. They are arrays, but for ONNX's sequences and maps."""


class InputError(UsageError, ValueError):
    """The arguments do not fit the model's inputs."""


class ModelError(ModelmakeError, RuntimeError):
    """The runtime refuses a model, or fails while it runs it."""


class CannotRunHere(ModelError):
    """The model may be sound, but this machine lacks a provider or a kernel for it."""


@dataclass(frozen=True)
class TensorSpec:
    """One input or output."""

    name: str
    dtype: str
    """As numpy spells it, or "string". What is not a tensor has its kind: "sequence", "map"."""
    shape: tuple[int | str | None, ...] | None
    """A dynamic dimension is its name, or None. The whole is None if even the rank is unknown."""

    @classmethod
    def described(cls, entry: Mapping[str, Any]) -> "TensorSpec":
        """From an entry of a manifest's `inputs` or `outputs`."""
        return cls(entry["name"], entry["dtype"], None if entry["shape"] is None else tuple(entry["shape"]))

    def __str__(self) -> str:
        return self.dtype if self.shape is None else spell(self.dtype, self.shape)

    @property
    def is_tensor(self) -> bool:
        return self.dtype not in ("sequence", "map", "optional", "sparse_tensor", "unknown")

    def fits(self, shape: tuple[int, ...]) -> bool:
        if self.shape is None:
            return True
        pairs = zip(self.shape, shape, strict=False)
        return len(shape) == len(self.shape) and all(a == b for a, b in pairs if isinstance(a, int))

    def cast(self, value: Any) -> Array:
        """`value` as an array of this dtype, if that loses nothing but a float's last digits."""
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


def is_float(dtype: Any) -> bool:
    """True for bfloat16 and its kin too, which numpy does not count as floating."""
    return "float" in str(dtype)


def epsilon(dtype: Any) -> float:
    return float(ml_dtypes.finfo(np.dtype(dtype)).eps)  # type: ignore[no-untyped-call]


def spell(dtype: object, shape: Iterable[int | str | None]) -> str:
    return f"{dtype}[{','.join('?' if size is None else str(size) for size in shape)}]"


def describe(array: Array) -> str:
    return spell("string" if array.dtype.kind in "OUS" else array.dtype.name, array.shape)


class Model(ABC):
    """A loaded model. Call it with arrays, in order or by name, to get the list of its outputs."""

    @property
    @abstractmethod
    def inputs(self) -> list[TensorSpec]:
        """The inputs that a call must give."""

    @property
    def optional_inputs(self) -> list[TensorSpec]:
        """The inputs that have a default, and can be given by name."""
        return []

    @property
    @abstractmethod
    def outputs(self) -> list[TensorSpec]: ...

    @property
    @abstractmethod
    def metadata(self) -> dict[str, str]: ...

    @abstractmethod
    def run(self, feeds: Values) -> dict[str, Any]:
        """The outputs by name, for inputs that are known to fit."""

    def __call__(self, /, *arrays: Any, **named: Any) -> list[Any]:
        return list(self.run(self._bind(arrays, named)).values())

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(f"{s.name}: {s}" for s in side) for side in (self.inputs, self.outputs))
        return f"<{type(self).__name__} ({inputs}) -> ({outputs})>"

    def _bind(self, arrays: tuple[Any, ...], named: Values) -> Values:
        required = self.inputs
        specs = {spec.name: spec for spec in (*required, *self.optional_inputs)}
        takes = "The model takes " + (", ".join(f"{s.name}: {s}" for s in required) or "nothing") + "."
        if len(arrays) > len(required):
            raise InputError(f"{len(arrays)} inputs were given. {takes}")
        given = {spec.name: array for spec, array in zip(required, arrays, strict=False)}
        for name in named:
            if name not in specs:
                raise InputError(f'there is no input "{name}".{suggest(name, specs)} {takes}')
            if name in given:
                raise InputError(f'input "{name}" was given twice: by position and by name.')
        given |= named
        if missing := [s.name for s in required if s.name not in given and s.dtype != "optional"]:
            raise InputError(f'input "{missing[0]}" is missing. {takes}')
        for name, value in given.items():
            if specs[name].is_tensor:
                given[name] = specs[name].cast(value)
                if not specs[name].fits(given[name].shape):
                    raise specs[name].misfit(given[name])
        return given
