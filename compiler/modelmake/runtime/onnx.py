"""ONNX models and `.ort` files, run by ONNX Runtime."""

import ctypes
import filecmp
import re
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any, Self

import numpy as np

from modelmake.core.base.errors import StageError, suggest
from modelmake.runtime.errors import CannotRunHere, MachineFault, ModelError
from modelmake.runtime.model import CPU, Model, Provider
from modelmake.runtime.tensors import TensorSpec, Values

_PACKAGES = {
    "CUDAExecutionProvider": "onnxruntime-gpu",
    "TensorrtExecutionProvider": "onnxruntime-gpu",
    "OpenVINOExecutionProvider": "onnxruntime-openvino",
}
_DTYPES = {"float": "float32", "double": "float64", "seq": "sequence"}
_BFLOAT16 = 16
_NO_KERNEL = re.compile(
    r"NOT_IMPLEMENTED|is not a registered function/op|Unsupported model IR|under development"
)

_TOO_NEW = re.compile(r"Opset (\d+) is under development.* ai\.onnx is till opset (\d+)", re.DOTALL)


class OnnxRuntimeModel(Model):
    """An ONNX model in an `onnxruntime.InferenceSession`. It runs on the CPU unless told otherwise."""

    def __init__(
        self,
        path: Path,
        *,
        providers: Sequence[Provider] | None = None,
        session_options: Any = None,
        plugins: Sequence[Path] = (),
        threads: int = 0,
    ) -> None:
        self.path = path
        session_options = session_options or (_with_threads(threads) if threads else None)
        self._options = _with_libraries(session_options, plugins) if plugins else session_options
        self._open([providers] if isinstance(providers, str) else providers or [CPU])

    @property
    def session(self) -> Any:
        return self._session

    @session.setter
    def session(self, session: Any) -> None:
        self._inputs = [_spec(value) for value in session.get_inputs()]
        self._optional_inputs = [_spec(value) for value in session.get_overridable_initializers()]
        self._outputs = [_spec(value) for value in session.get_outputs()]
        self._session = session

    @property
    def inputs(self) -> list[TensorSpec]:
        return list(self._inputs)

    @property
    def optional_inputs(self) -> list[TensorSpec]:
        return list(self._optional_inputs)

    @property
    def outputs(self) -> list[TensorSpec]:
        return list(self._outputs)

    @property
    def metadata(self) -> dict[str, str]:
        return dict(sorted(self._session.get_modelmeta().custom_metadata_map.items()))

    def run(self, feeds: Values) -> dict[str, Any]:
        try:
            if any(spec.dtype == "bfloat16" for spec in (*self._inputs, *self._outputs)):
                wrapped = {name: _to_ort_value(array) for name, array in feeds.items()}
                results = [_from_ort_value(v) for v in self._session.run_with_ort_values(None, wrapped)]
            else:
                results = self._session.run(None, dict(feeds))
        except Exception as error:  # ONNX Runtime's errors share no other base.
            raise _translated(error, "ONNX Runtime failed") from error
        return {spec.name: result for spec, result in zip(self._outputs, results, strict=True)}

    def _open(self, providers: Sequence[Provider]) -> Self:
        import onnxruntime

        names = [provider if isinstance(provider, str) else provider[0] for provider in providers]
        available = onnxruntime.get_available_providers()
        for name in names:
            if name not in available:
                remedy = f" Install {_PACKAGES[name]} in its place." if name in _PACKAGES else ""
                raise CannotRunHere(
                    f"{name} is not available: this onnxruntime has {', '.join(available)}."
                    + (remedy or suggest(name, [*available, *_PACKAGES]))
                )
        if any(_PACKAGES.get(name) == "onnxruntime-gpu" for name in names):
            # The CUDA libraries that pip installs are on no search path. What this prints is no result.
            with redirect_stdout(sys.stderr):
                onnxruntime.preload_dlls()
        try:
            session = onnxruntime.InferenceSession(
                str(self.path), self._options, providers=list(providers), enable_fallback=False
            )
        except Exception as error:
            reason = _translated(error, f"ONNX Runtime cannot load {self.path.name}")
            raise type(reason)(str(reason).replace(str(self.path), self.path.name)) from error
        # A provider whose libraries or device are missing is dropped with no more than a log line.
        if dropped := [name for name in names if name not in session.get_providers()]:
            raise MachineFault(f"{dropped[0]} did not start. Check its driver, its libraries and the device.")
        self.session = session
        return self


def lacks_kernel(error: ModelError) -> bool:
    """Whether an error means that ONNX Runtime lacks a kernel.

    That includes an operator that the standard domain does not have, which otherwise makes a model invalid.
    """
    if isinstance(error, MachineFault):
        return False
    return isinstance(error, CannotRunHere) or "No Op registered for" in str(error)


def _with_threads(threads: int) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # Threads that spin after a call would slow whatever runs next.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return options


def _with_libraries(options: Any, libraries: Sequence[Path]) -> Any:
    import onnxruntime

    options = options or onnxruntime.SessionOptions()
    for number, library in enumerate(libraries):
        # ONNX Runtime refuses the same operators twice.
        if any(filecmp.cmp(library, other, shallow=False) for other in libraries[:number]):
            continue
        try:
            options.register_custom_ops_library(str(library))
        except Exception as error:  # ONNX Runtime's errors share no other base.
            raise StageError(
                f"ONNX Runtime cannot load {library.name} as a library of custom operators: {error}\n"
                "It must be built for this machine, and export RegisterCustomOps."
            ) from error
    return options


def _translated(error: Exception, what: str) -> ModelError:
    kind = CannotRunHere if _NO_KERNEL.search(str(error)) else ModelError
    text = re.sub(r"^\[ONNXRuntimeError\] : \d+ : \w+ : (Load model from .*? failed:)?", "", str(error))
    if new := _TOO_NEW.search(text):
        text = "it has opset {}, and this version loads only those up to {}.".format(*new.groups())
    # The place in ONNX Runtime's own source, with a C++ signature, says nothing to a user.
    text = re.sub(r"/\S+\.(?:cc|h):\d+ .*?\)(?: const)?(?: \[with .*?\])? ", "", text)
    return kind(f"{what}: {text.strip()}")


def _spec(value: Any) -> TensorSpec:
    kind, _, element = value.type.removesuffix(")").partition("(")
    if kind != "tensor":
        return TensorSpec(value.name, _DTYPES.get(kind, kind), None)
    # ONNX Runtime gives the same empty shape for a scalar and for an unknown rank.
    shape = tuple(value.shape) or None
    return TensorSpec(value.name, _DTYPES.get(element, element.replace("float8", "float8_")), shape)


def _to_ort_value(array: Any) -> Any:
    from onnxruntime import OrtValue

    array = np.asarray(array, order="C")
    if array.dtype.name == "bfloat16":
        return OrtValue.ortvalue_from_numpy_with_onnx_type(array.view(np.uint16), _BFLOAT16)
    return OrtValue.ortvalue_from_numpy(array)


def _from_ort_value(value: Any) -> Any:
    if value.element_type() != _BFLOAT16:
        return value.numpy()
    raw = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes())
    return np.frombuffer(bytearray(raw), "bfloat16").reshape(value.shape())
