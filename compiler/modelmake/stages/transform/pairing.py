"""Pairs the inputs and outputs of a model with those of the one whose place it takes."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import onnx

from modelmake.runtime.tensors import TensorSpec, is_float
from modelmake.stages.onnx.slots import signature


class Signature(NamedTuple):
    inputs: list[TensorSpec]
    outputs: list[TensorSpec]

    @classmethod
    def of(cls, model: onnx.ModelProto) -> "Signature":
        return cls.described(signature(model))

    @classmethod
    def described(cls, entries: Mapping[str, Any]) -> "Signature":
        return cls(*([TensorSpec.described(entry) for entry in entries[side]] for side in cls._fields))


def paired(new: Sequence[TensorSpec], old: Sequence[TensorSpec]) -> dict[TensorSpec, TensorSpec]:
    """The counterpart in `old` of each of `new` that has one.

    It has the same name. If both sides have equally many left over, those were renamed, and pair in order.
    """
    by_name = {spec.name: spec for spec in old}
    pairs = {spec: by_name.pop(spec.name) for spec in new if spec.name in by_name}
    if len(renamed := [spec for spec in new if spec not in pairs]) == len(by_name):
        pairs |= zip(renamed, by_name.values(), strict=True)
    return {spec: pairs[spec] for spec in new if spec in pairs}


def takes_same_values(new: TensorSpec, old: TensorSpec) -> bool:
    """Whether two inputs have one rank, and dtypes that differ at most in their width."""
    dtypes = {new.dtype, old.dtype}
    is_same_kind = len(dtypes) == 1 or all(map(is_float, dtypes)) or dtypes == {"int32", "int64"}
    return is_same_kind and (new.shape is None or old.shape is None or len(new.shape) == len(old.shape))


def has_same_axes(new: TensorSpec, old: TensorSpec) -> bool:
    """Whether each axis seems to mean what it did. Sizes may have been fixed or freed, but not moved."""
    if new.shape is None or old.shape is None:
        return new.shape == old.shape
    if len(new.shape) != len(old.shape):
        return False
    sizes = list(zip(new.shape, old.shape, strict=True))[1:]
    kinds = {(isinstance(ours, int), isinstance(theirs, int)) for ours, theirs in sizes if ours != theirs}
    return (True, True) not in kinds and not kinds >= {(True, False), (False, True)}
