"""Finds the tensors in which two models differ. Only those whose hashes differ are read."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import ml_dtypes  # noqa: F401  (teaches numpy the names of bfloat16 and its kin)
import numpy as np

from modelmake.core.base.hashing import hash_bytes
from modelmake.runtime.tensors import Array, is_float, spell
from modelmake.stages.verify.compare import distance

_ELEMENTS_AT_ONCE = 1 << 20


@dataclass(frozen=True)
class Tensor:
    """A weight in a model file."""

    dtype: str
    shape: tuple[int, ...]
    read: Callable[[], Array]
    """Gives its bytes, mapped from the file where they can be."""
    known_hash: str | None = None

    @cached_property
    def identity(self) -> tuple[str, tuple[int, ...], str]:
        return self.dtype, self.shape, self.known_hash or hash_bytes(self.read().data)

    def __str__(self) -> str:
        return spell(self.dtype, self.shape)


def differences(
    first: Mapping[str, Tensor] | None, other: Mapping[str, Tensor] | None
) -> dict[str, dict[str, Any]] | None:
    """For each tensor that differs, its type on both sides and its largest change. None if that is not known.

    A tensor that only has another name, as after a conversion, does not count.
    """
    if first is other and first is not None:
        return {}
    if first is None or other is None:
        return None
    found: dict[str, dict[str, Any]] = {}
    in_first, in_other = ({tensor.identity for tensor in side.values()} for side in (first, other))
    for name in {**other, **first}:
        before, after = first.get(name), other.get(name)
        if before and after:
            is_same = before.identity == after.identity
        else:
            is_same = before.identity in in_other if before else other[name].identity in in_first
        if not is_same:
            change = _largest_change(before, after) if before and after else None
            found[name] = {"first": before and str(before), "own": after and str(after), "max_change": change}
    return found


def _largest_change(before: Tensor, after: Tensor) -> float | None:
    is_comparable = before.dtype == after.dtype or (is_float(before.dtype) and is_float(after.dtype))
    if (
        before.shape != after.shape
        or not is_comparable
        or before.dtype.endswith(("string", "t4", "t2", "m1fn"))
    ):
        return None
    ours, theirs, largest = before.read().view(before.dtype), after.read().view(after.dtype), 0.0
    for start in range(0, len(ours), _ELEMENTS_AT_ONCE):
        a, b = (side[start : start + _ELEMENTS_AT_ONCE].astype(np.float64) for side in (ours, theirs))
        largest = max(largest, largest_error(a, b))
    return largest if np.isfinite(largest) else None


def largest_error(ours: Array, theirs: Array) -> float:
    """The largest absolute difference. It is infinite where only one side is a finite number."""
    return float(distance(ours, theirs).max(initial=0))
