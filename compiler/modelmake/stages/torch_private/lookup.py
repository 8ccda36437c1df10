"""Looks up a private name when it is needed, and says which feature stops if it is gone."""

import importlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from modelmake.core.base.errors import StageError

# The features that several modules name in their errors.
TRACING = "tracing a model"
RELINKING = "linking new weights without a new trace"
REFITTING = "making a template to refit"
WEIGHT_VALUES = "tracing a model whose Python code reads a weight's value"

EXPORTER = "torch.onnx._internal.exporter"


class UnsupportedLibrary(StageError):
    """The installed torch or transformers lacks a private name, or the name no longer does what it did."""


def unsupported(library: str, name: str, feature: str, problem: str = "lacks") -> UnsupportedLibrary:
    version = importlib.import_module(library).__version__
    return UnsupportedLibrary(
        f"{feature} needs {name}, which {library} {version} {problem}.\n"
        f"Upgrade modelmake, or install an older {library}."
    )


def find(module: str, name: str, feature: str) -> Any:
    """Look up `name` in `module`. This runs for each operator, so a loaded module is not imported again."""
    try:
        return getattr(sys.modules.get(module) or importlib.import_module(module), name)
    except (ImportError, AttributeError) as error:
        raise unsupported(module.partition(".")[0], f"{module}.{name}", feature) from error


def attribute(owner: object, name: str, feature: str, library: str = "torch") -> Any:
    """Look up `name` on an object or a class of `library`."""
    try:
        return getattr(owner, name)
    except AttributeError as error:
        kind = owner if isinstance(owner, type) else type(owner)
        raise unsupported(library, f"{kind.__name__}.{name}", feature) from error


@contextmanager
def calling(name: str, feature: str) -> Iterator[None]:
    """A context for calls of `name` whose arguments are all ours, so that a refusal means it has changed."""
    try:
        yield
    except (TypeError, AttributeError) as error:
        raise unsupported("torch", name, feature, "has changed") from error


def imported_torch() -> Any:
    return importlib.import_module("torch")


def is_early_torch() -> bool:
    """Whether torch is older than 2.13, whose exporter differs in several ways."""
    return bool(imported_torch().__version__ < (2, 13))
