"""Loads an artifact and calls it. Verification and `modelmake.load` share this code."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from modelmake.core.errors import UsageError
from modelmake.runtime.model import CannotRunHere, InputError, Model, ModelError, TensorSpec
from modelmake.runtime.onnx import OnnxRuntimeModel, Provider

__all__ = [
    "CannotRunHere",
    "InputError",
    "Model",
    "ModelError",
    "OnnxRuntimeModel",
    "Provider",
    "TensorSpec",
    "load_model",
]

_FORMATS = {".onnx": OnnxRuntimeModel}


def load_model(
    path: str | os.PathLike[str],
    *,
    providers: Sequence[Provider] | None = None,
    session_options: Any = None,
) -> OnnxRuntimeModel:
    """Load a model file, or the one in a target's folder."""
    path = Path(path)
    if path.is_dir():
        files = [path / f"model{suffix}" for suffix in _FORMATS]
        path = next((file for file in files if file.is_file()), files[0])
    if not path.is_file():
        raise UsageError(f"{path} does not exist.\nGive a target's name, or the path of a model file.")
    if path.suffix.lower() not in _FORMATS:
        raise UsageError(f"cannot load {path}: the name of a model file ends in {' or '.join(_FORMATS)}.")
    return _FORMATS[path.suffix.lower()](path, providers=providers, session_options=session_options)
