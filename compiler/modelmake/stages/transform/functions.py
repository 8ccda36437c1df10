"""Loads the user's function, and checks that it takes the arguments that it will get."""

import inspect
from collections.abc import Callable, Iterable
from typing import Any

from modelmake.core.base.errors import StageError
from modelmake.stages import user_code


def load_function(reference: str, first: str, keywords: Iterable[str]) -> Callable[..., Any]:
    """The function that will be called with one value, which errors call `first`, and `keywords`."""
    function: Callable[..., Any] = user_code.load(reference)
    if not callable(function):
        raise StageError(f"{reference} is a {type(function).__name__}, not a function.")
    names = list(keywords)
    try:
        inspect.signature(function).bind(None, **dict.fromkeys(names))
    except TypeError as error:
        call = ", ".join([first, *(f"{name}=..." for name in names[:6]), *["..."] * (len(names) > 6)])
        raise StageError(
            f"{reference} cannot take its arguments: {error}.\n"
            f"It is called as {reference.rpartition(':')[2]}({call})."
        ) from None
    except ValueError:
        pass  # Native functions have no signature.
    return function
