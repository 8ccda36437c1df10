"""Walks the containers that models take and return: lists, tuples, mappings and dataclasses."""

import copy
import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from modelmake.stages import torch_private

Place: TypeAlias = tuple[str | int, ...]
"""The keys, fields and positions that lead to a leaf."""


def leaves(value: Any, place: Place = ()) -> Iterator[tuple[Place, Any]]:
    parts = _parts(value)
    if parts is None:
        yield place, value
    else:
        for key, part in parts.items():
            yield from leaves(part, (*place, key))


def mapped(value: Any, change: Callable[[Place, Any], Any], place: Place = ()) -> Any:
    """A copy of `value` with each leaf changed."""
    parts = _parts(value)
    if parts is None:
        return change(place, value)
    parts = {key: mapped(part, change, (*place, key)) for key, part in parts.items()}
    if type(value) is dict:
        return parts
    if isinstance(value, list | tuple):
        return getattr(value, "_make", type(value))(list(parts.values()))
    if not isinstance(value, Mapping) and not dataclasses.is_dataclass(value):
        node = torch_private.registered_container(type(value))
        return node.unflatten_fn(parts.values(), node.flatten_fn(value)[1])
    rebuilt: Any = copy.copy(value)
    for key, part in parts.items():
        if isinstance(value, Mapping):
            rebuilt[key] = part
        else:
            object.__setattr__(rebuilt, key, part)
    return rebuilt


def spelled(place: Sequence[str | int]) -> str:
    """The name that torch's exporter gives to a nested input."""
    return "_".join(map(str, place))


def _parts(value: Any) -> dict[Any, Any] | None:
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, list | tuple):
        return dict(zip(getattr(value, "_fields", range(len(value))), value, strict=True))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if node := torch_private.registered_container(type(value)):
        return dict(enumerate(node.flatten_fn(value)[0]))
    return None
