"""Frozen dataclasses that are quick to import.

`dataclass(frozen=True)` compiles six methods for each class, which would be a fifth of a no-op's time.
These classes share theirs, all but `__init__`, which is compiled when it is first called.
"""

from dataclasses import MISSING, FrozenInstanceError, dataclass, field, fields
from typing import Any, NoReturn, TypeVar, dataclass_transform

T = TypeVar("T")


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def frozen(cls: type[T]) -> type[T]:
    """Make `cls` a dataclass whose instances cannot be changed, and are equal if their fields are."""
    cls.__doc__ = cls.__doc__ or cls.__name__  # Otherwise one is made from its signature, which is slow too.
    dataclass(init=False, eq=False, repr=False)(cls)

    def first_init(self: Any, *values: Any, **named: Any) -> None:
        cls.__init__ = init = _compile_init(cls)  # type: ignore[method-assign]
        init(self, *values, **named)

    for name, method in (_METHODS | {"__init__": first_init}).items():
        if name not in vars(cls):
            setattr(cls, name, method)
    return cls


def _compile_init(cls: Any) -> Any:
    """An `__init__` that writes to the instance's dict, since `__setattr__` refuses."""
    namespace: dict[str, Any] = {"MISSING": MISSING, "fields": cls.__dataclass_fields__}
    parameters, lines = ["self"], ["state = self.__dict__"]
    for f in fields(cls):
        is_required = f.default is MISSING and f.default_factory is MISSING
        parameters.append(f.name if is_required else f"{f.name}=fields['{f.name}'].default")
        if f.default_factory is not MISSING:
            made = f"fields['{f.name}'].default_factory()"
            lines.append(f"{f.name} = {made} if {f.name} is MISSING else {f.name}")
        lines.append(f"state['{f.name}'] = {f.name}")
    exec(f"def __init__({', '.join(parameters)}): {'; '.join(lines)}", namespace)
    return namespace["__init__"]


def _refuse(self: Any, name: str, *_: object) -> NoReturn:
    raise FrozenInstanceError(f"cannot change the field {name!r}")


def _values(self: Any) -> tuple[object, ...]:
    return tuple([getattr(self, f.name) for f in fields(self) if f.compare])


def _shown(self: Any) -> str:
    shown = (f"{f.name}={getattr(self, f.name)!r}" for f in fields(self) if f.repr)
    return f"{type(self).__name__}({', '.join(shown)})"


_METHODS: dict[str, Any] = {
    "__setattr__": _refuse,
    "__delattr__": _refuse,
    "__eq__": lambda self, other: type(other) is type(self) and _values(self) == _values(other),
    "__hash__": lambda self: hash(_values(self)),
    "__repr__": _shown,
}
