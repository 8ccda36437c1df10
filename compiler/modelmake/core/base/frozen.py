"""Frozen dataclasses for the code that every command loads.

`dataclass(frozen=True)` compiles six methods for each class, which was a fifth of a no-op's time. Here only
`__init__` is compiled, and it is the type checker that refuses an assignment.
"""

from dataclasses import dataclass, field, fields
from functools import cache
from typing import Any, TypeVar, dataclass_transform

T = TypeVar("T")


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def frozen(cls: type[T]) -> type[T]:
    """Its instances are equal if their fields are."""
    for name, method in (("__eq__", _equal), ("__hash__", _hash), ("__repr__", _shown)):
        if name not in vars(cls) and getattr(cls, name) is getattr(object, name):
            setattr(cls, name, method)
    cls.__doc__ = cls.__doc__ or cls.__name__  # Or one is made from its signature, which is slow too.
    return dataclass(eq=False, repr=False)(cls)


def _equal(self: Any, other: object) -> bool:
    return type(other) is type(self) and _values(self) == _values(other)


def _hash(self: Any) -> int:
    return hash(_values(self))


def _values(self: Any) -> tuple[object, ...]:
    return tuple([getattr(self, name) for name in _compared(self.__class__)])


@cache
def _compared(cls: Any) -> list[str]:
    return [f.name for f in fields(cls) if f.compare]


def _shown(self: Any) -> str:
    shown = (f"{f.name}={getattr(self, f.name)!r}" for f in fields(self) if f.repr)
    return f"{type(self).__name__}({', '.join(shown)})"
