"""Checks the types and values of a rule's keywords."""

import os
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from datetime import date, time
from typing import Any, TypeVar

from modelmake.core.base.errors import UsageError, suggest
from modelmake.core.inputs.config.limits import MAX_VALUES, check_limits

T = TypeVar("T")
_SCALARS = {type(None), bool, int, float, str, bytes}


def as_list(value: object) -> list[Any]:
    """The values of a keyword that takes one value or a list of them."""
    return list(value) if isinstance(value, list | tuple) else [] if value is None else [value]


def as_unordered_list(value: object) -> list[Any]:
    """`as_list` for a keyword whose order does not matter, which may therefore be a set."""
    return list(value) if isinstance(value, set | frozenset) else as_list(value)


class KeywordChecker(ABC):
    """The checks that a `Rule` offers. Each returns the value, or raises an error that names the keyword."""

    @abstractmethod
    def error(self, message: str) -> UsageError:
        """The error to raise, which says which call of a rule is at fault."""

    def expect(self, keyword: str, value: T, kind: type | tuple[type, ...], example: str) -> T:
        """Return `value` if it is None or of `kind`. `example` completes "`keyword` must be ..."."""
        if value is None or (isinstance(value, kind) and (kind is bool or not isinstance(value, bool))):
            return value
        raise self.error(f"{keyword} must be {example}, not {value!r}.")

    def flag(self, keyword: str, value: object, *, default: bool = False) -> bool:
        """Check a boolean keyword. None stands for the default, as it does for every keyword."""
        return default if self.expect(keyword, value, bool, "True or False") is None else bool(value)

    def positive(self, keyword: str, value: float | None) -> float | None:
        if self.expect(keyword, value, (int, float), "a number") is not None and not (value or 0) > 0:
            raise self.error(f"{keyword} must be above zero, not {value!r}.")
        return value

    def choice(self, keyword: str, value: T, choices: Collection[str]) -> T:
        if not isinstance(value, str) or value not in choices:
            listed = ", ".join(f'"{choice}"' for choice in choices)
            raise self.error(
                f"{keyword} must be one of {listed}, not {value!r}.{suggest(str(value), choices)}"
            )
        return value

    def plain(self, keyword: str, value: Any) -> Any:
        """A deep copy of `value`, which must be plain data: numbers, strings, dates, lists and dicts."""
        is_small_dict = type(value) is dict and len(value) <= MAX_VALUES
        if is_small_dict and _SCALARS.issuperset(map(type, (*value, *value.values()))):
            return dict(value)  # The usual case needs no walk.
        try:
            check_limits(value)
        except ValueError as error:
            raise self.error(f"{keyword}: {error}") from None
        return self._copy(keyword, value)

    def _copy(self, keyword: str, value: Any) -> Any:
        if type(value) in _SCALARS or isinstance(value, (date, time)):
            return value
        if isinstance(value, Mapping):
            return {self._copy(keyword, k): self._copy(f"{keyword}[{k!r}]", v) for k, v in value.items()}
        if isinstance(value, list | tuple):
            items = [self._copy(f"{keyword}[{index}]", item) for index, item in enumerate(value)]
            return items if isinstance(value, list) else tuple(items)
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        raise self.error(
            f"{keyword} is a {type(value).__name__}, which cannot be part of a key.\n"
            "Use numbers, strings, lists and dicts, and make other objects from them in your own code."
        )
