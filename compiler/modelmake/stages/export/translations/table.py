"""The table in which each module lists the operators that it translates."""

from collections.abc import Callable
from typing import Any

Translation = Callable[..., Any]
"""Takes the operator's arguments. It returns None where torch's own translation is right, to keep that."""


class Corrections(dict[Any, Translation]):
    def of(self, *operators: Any) -> Callable[[Translation], Translation]:
        def enter(translation: Translation) -> Translation:
            self.update(dict.fromkeys(operators, translation))
            return translation

        return enter
