"""TFLite models, run by the LiteRT interpreter. Quantized inputs and outputs are float32 to the caller."""

import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from modelmake.runtime.errors import ModelError
from modelmake.runtime.model import Model, import_runtime
from modelmake.runtime.tensors import Array, TensorSpec, Values

SIGNATURE = "serving_default"

_Details = Mapping[str, Any]


class LiteRTModel(Model):
    """A TFLite model.

    Its `session_options` are keywords for LiteRT's `Interpreter`, such as `num_threads`.
    """

    def __init__(self, path: Path, *, session_options: Any = None, threads: int = 0) -> None:
        self.path = path
        self._lock = threading.Lock()
        """The interpreter holds one call's tensors, so calls take turns."""
        litert = import_runtime("ai_edge_litert.interpreter", "tflite")
        try:
            self.interpreter = litert.Interpreter(
                str(path), **(session_options or {"num_threads": threads or None})
            )
            self.interpreter.allocate_tensors()
        except (ValueError, RuntimeError) as error:
            reason = str(error).replace(str(path), path.name).strip()
            raise ModelError(f"LiteRT cannot load {path.name}: {reason}") from error
        self._inputs, self._outputs = self._by_name("get_input_details"), self._by_name("get_output_details")

    @property
    def inputs(self) -> list[TensorSpec]:
        return [_spec(name, details) for name, details in self._inputs.items()]

    @property
    def outputs(self) -> list[TensorSpec]:
        return [_spec(name, details) for name, details in self._outputs.items()]

    @property
    def metadata(self) -> dict[str, str]:
        return {}

    def run(self, feeds: Values) -> dict[str, Any]:
        with self._lock:
            return self._invoke(feeds)

    def _invoke(self, feeds: Values) -> dict[str, Any]:
        interpreter = self.interpreter
        try:
            dynamic = {name: d["index"] for name, d in self._inputs.items() if -1 in d["shape_signature"]}
            for name, index in dynamic.items():
                interpreter.resize_tensor_input(index, feeds[name].shape)
            if dynamic:
                interpreter.allocate_tensors()
            # A fused LSTM would start from the state that the last call left.
            interpreter.reset_all_variables()
            for name, details in self._inputs.items():
                interpreter.set_tensor(details["index"], _quantized(feeds[name], details))
            interpreter.invoke()
            return {n: _dequantized(interpreter.get_tensor(d["index"]), d) for n, d in self._outputs.items()}
        except (ValueError, RuntimeError) as error:
            raise ModelError(f"LiteRT failed: {str(error).strip()}") from error

    def _bind(self, arrays: tuple[Any, ...], named: Values) -> Values:
        """An array that has a quantized input's own dtype is taken as quantized already."""

        def plain(name: str | None, value: Any) -> Any:
            details = self._inputs.get(name or "")
            is_raw = details is not None and isinstance(value, np.ndarray) and value.dtype == details["dtype"]
            return _dequantized(value, details) if details and is_raw else value

        names = iter(self._inputs)
        in_order = tuple(plain(next(names, None), array) for array in arrays)
        return super()._bind(in_order, {name: plain(name, value) for name, value in named.items()})

    def _by_name(self, method: str) -> dict[str, _Details]:
        """The inputs' or outputs' details, by their names in the signature and in the file's order."""
        tensors = getattr(self.interpreter, method)()
        order = [details["index"] for details in tensors]
        for key in sorted(self.interpreter.get_signature_list(), key=lambda key: key != SIGNATURE):
            named = getattr(self.interpreter.get_signature_runner(key), method)()
            if {details["name"] for details in named.values()} == {details["name"] for details in tensors}:
                return dict(sorted(named.items(), key=lambda item: order.index(item[1]["index"])))
        return {details["name"]: details for details in tensors}


def _spec(name: str, details: _Details) -> TensorSpec:
    dtype = "float32" if details["quantization"][0] else np.dtype(details["dtype"]).name
    shape = tuple(None if size < 0 else int(size) for size in details["shape_signature"])
    return TensorSpec(name, "string" if dtype == "bytes" else dtype, shape)


def _quantized(array: Array, details: _Details) -> Array:
    scale, zero_point = details["quantization"]
    if not scale:
        return np.asarray(array, order="C")
    limits = np.iinfo(details["dtype"])
    steps = np.clip(np.round(array / scale) + zero_point, limits.min, limits.max)
    return np.asarray(steps, details["dtype"], order="C")


def _dequantized(array: Array, details: _Details) -> Array:
    scale, zero_point = details["quantization"]
    return np.asarray((array.astype(np.float32) - zero_point) * np.float32(scale)) if scale else array
