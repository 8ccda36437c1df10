"""Loads an artifact and calls it. Verification and `modelmake.load` share this code."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from modelmake.core.base.errors import UsageError
from modelmake.runtime.decoding import DECODER, ENCODER
from modelmake.runtime.errors import CannotRunHere, InputError, ModelError
from modelmake.runtime.executorch import ExecuTorchModel
from modelmake.runtime.model import Model, Provider
from modelmake.runtime.onnx import OnnxRuntimeModel
from modelmake.runtime.openvino import OpenVinoModel
from modelmake.runtime.parts import ModelOfParts
from modelmake.runtime.tensorrt import TensorRtModel
from modelmake.runtime.tensors import TensorSpec
from modelmake.runtime.tflite import LiteRTModel

__all__ = [
    "CannotRunHere",
    "InputError",
    "Model",
    "ModelError",
    "OnnxRuntimeModel",
    "Provider",
    "TensorSpec",
    "decoder_beside",
    "load_model",
    "model_file",
]

# Each format's class, and the keywords of `load_model` that it takes. A runtime is imported on first use.
_ONNX = (OnnxRuntimeModel, ("providers", "session_options", "plugins"))
_FORMATS: dict[str, tuple[Callable[..., Model], tuple[str, ...]]] = {
    ".onnx": _ONNX,
    ".ort": _ONNX,
    ".engine": (TensorRtModel, ("plugins",)),
    ".xml": (OpenVinoModel, ("plugins",)),
    ".tflite": (LiteRTModel, ("session_options",)),
    ".pte": (ExecuTorchModel, ()),
}


def model_file(path: Path) -> Path:
    """The file that a path stands for: itself, or the model in a target's folder."""
    if path.is_dir():
        models = [path / f"{stem}{suffix}" for stem in ("model", ENCODER) for suffix in _FORMATS]
        path = next((file for file in models if file.is_file()), models[0])
    if not path.is_file():
        raise UsageError(f"{path} does not exist.\nGive a target's name, or the path of a model file.")
    if path.suffix.lower() not in _FORMATS:
        raise UsageError(
            f"cannot load {path}: the name of a model file ends in one of {', '.join(_FORMATS)}."
        )
    return path


def decoder_beside(path: Path) -> Path | None:
    """The file of the decoder that goes with an encoder's file, if there is one."""
    decoder = path.with_name(path.name.replace(ENCODER, DECODER))
    return decoder if decoder != path and decoder.is_file() else None


def load_model(
    path: str | os.PathLike[str],
    *,
    providers: Sequence[Provider] | None = None,
    session_options: Any = None,
    plugins: Sequence[str | os.PathLike[str]] = (),
    with_parts: bool = False,
    threads: int = 0,
) -> Model:
    """Load a model file, or the model in a target's folder. `with_parts`, an encoder brings its decoder.

    `threads` is the number that it computes with, in place of its runtime's default.
    """
    with_parts, path = with_parts or os.path.isdir(path), model_file(Path(path))
    kind, takes = _FORMATS[path.suffix.lower()]
    files = [Path(f).absolute() for f in ([plugins] if isinstance(plugins, str | os.PathLike) else plugins)]
    options = {"providers": providers, "session_options": session_options, "plugins": files}
    if refused := [keyword for keyword, value in options.items() if value and keyword not in takes]:
        raise UsageError(f"a {path.suffix} model takes no {refused[0]}. Leave that out.")
    if missing := [file for file in files if not file.is_file()]:
        raise UsageError(
            f"the plugin {missing[0]} does not exist.\nCorrect the path, or build the target that makes it."
        )
    load = partial(kind, **{keyword: options[keyword] for keyword in takes})
    if threads and kind is not TensorRtModel:
        load = partial(load, threads=threads)
    if with_parts and (decoder := decoder_beside(path)):
        return ModelOfParts({ENCODER: load(path), DECODER: load(decoder)})
    return load(path)
