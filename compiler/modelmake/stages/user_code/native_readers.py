"""Libraries that open files from native code, where Python raises no audit event.

Where the kernel does not report reads, as on macOS, each is wrapped when it is imported. numpy, `torch.load`
and `onnx.load` open their files through Python.
"""

import functools
import os
import sys
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

from modelmake.core.tracking.hooks import native_read, native_write
from modelmake.core.tracking.tracker import Tracker
from modelmake.stages import torch_private


def watch(tracker: Tracker) -> None:
    for name, wrap in _WRAPPERS.items():
        tracker.when_imported(name, wrap)


def _watching(
    original: Any, keyword: str, position: int = 0, see: Callable[[Any], None] = native_read
) -> Any:
    @functools.wraps(original, updated=())
    def _watched(*args: Any, **kwargs: Any) -> Any:
        see(args[position] if len(args) > position else kwargs.get(keyword))
        return original(*args, **kwargs)

    return _watched


def _safetensors(module: ModuleType) -> None:
    original = module.safe_open
    watched = _watching(original, "filename")
    # Modules that were loaded before us hold their own reference to it.
    for holder in list(sys.modules.values()):
        if getattr(holder, "__dict__", {}).get("safe_open") is original:
            vars(holder)["safe_open"] = watched


def _torch(torch: Any) -> None:
    torch.from_file = _watching(torch.from_file, "filename")
    torch_private.wrap_script_loaders(lambda load, position: _watching(load, "f", position))
    torch.PyTorchFileReader.__init__ = _watching(torch.PyTorchFileReader.__init__, "", 1)
    torch.PyTorchFileWriter.__init__ = _watching(torch.PyTorchFileWriter.__init__, "", 1, native_write)
    torch.UntypedStorage.from_file = staticmethod(_watching(torch.UntypedStorage.from_file, "filename"))


def _onnx(onnx: Any) -> None:
    helper = onnx.external_data_helper
    original = helper.load_external_data_for_tensor

    @functools.wraps(original)
    def _watched(tensor: Any, base_dir: str, *args: Any, **kwargs: Any) -> Any:
        for location in _locations(tensor):
            native_read(os.path.join(base_dir, location))
        return original(tensor, base_dir, *args, **kwargs)

    helper.load_external_data_for_tensor = _watched
    onnx.checker.check_model = _watching(onnx.checker.check_model, "model", see=_model_read)
    inference = onnx.shape_inference
    inference.infer_shapes_path = _watching(inference.infer_shapes_path, "model_path")


def _onnxruntime(runtime: Any) -> None:
    session, options = runtime.InferenceSession, runtime.SessionOptions
    session.__init__ = _watching(session.__init__, "path_or_bytes", 1, _model_read)
    options.register_custom_ops_library = _watching(options.register_custom_ops_library, "", 1)


def _model_read(model: object) -> None:
    """An ONNX file, and the external data that it names."""
    if not isinstance(model, str | os.PathLike) or not (tracker := Tracker.current):
        return
    if not tracker.source(os.path.abspath(model)):
        return
    native_read(model)
    import onnx
    from google.protobuf.message import DecodeError

    try:
        tensors = onnx.external_data_helper._get_all_tensors(onnx.load(model, "protobuf", False))
    except (OSError, DecodeError):
        return
    for location in {location for tensor in tensors for location in _locations(tensor)}:
        native_read(os.path.join(os.path.dirname(model), location))


def _locations(tensor: Any) -> Iterator[str]:
    return (entry.value for entry in tensor.external_data if entry.key == "location")


_WRAPPERS: dict[str, Callable[[Any], None]] = {
    "onnx": _onnx,
    "onnxruntime": _onnxruntime,
    "safetensors": _safetensors,
    "torch": _torch,
}
