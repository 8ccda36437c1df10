"""OpenVINO's IR, run on the CPU."""

import json
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from modelmake.runtime.errors import ModelError
from modelmake.runtime.model import DESCRIPTION, DescribedModel, import_runtime
from modelmake.runtime.tensors import TensorSpec, Values

_DTYPES = {"boolean": "bool", "bf16": "bfloat16", "string": "string"}


def import_openvino() -> Any:
    # OpenVINO sends telemetry when it is imported, and reads this variable before each later report.
    os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
    return import_runtime("openvino", "openvino")


def new_core(plugins: Sequence[Path]) -> Any:
    core = import_openvino().Core()
    for library in plugins:
        try:
            core.add_extension(str(library))
        except RuntimeError as error:
            reason = plain_words(error)
            raise ModelError(f"OpenVINO cannot load {library.name} as an extension: {reason}") from error
    return core


def plain_words(error: Exception) -> str:
    """An error's text, without the places in OpenVINO's own source and its general advice."""
    text = re.sub(r"(?:Exception from|Check '.*' failed at) \S+:\d+:", "", str(error))
    text = text.partition("To facilitate the conversion")[0]
    return "\n  ".join(dict.fromkeys(line.strip() for line in text.splitlines() if line.strip()))[:1500]


class OpenVinoModel(DescribedModel):
    """An OpenVINO model. The attribute `compiled` is the `openvino.CompiledModel`."""

    def __init__(self, path: Path, *, plugins: Sequence[Path] = (), threads: int = 0) -> None:
        core = new_core(plugins)
        try:
            network = core.read_model(path)
            # By default it computes in 16 bits where the processor can, and quantizes on the fly.
            exact = {"EXECUTION_MODE_HINT": "ACCURACY", "INFERENCE_PRECISION_HINT": "f32"}
            self.compiled = core.compile_model(network, "CPU", exact | {"INFERENCE_NUM_THREADS": threads})
        except RuntimeError as error:
            raise ModelError(f"OpenVINO cannot load {path.name}: {plain_words(error)}") from error
        if network.has_rt_info(DESCRIPTION):
            super().__init__(path, json.loads(network.get_rt_info(DESCRIPTION).astype(str)))
        else:
            sides = {"inputs": network.inputs, "outputs": network.outputs}
            super().__init__(path, {side: _described(side, ports) for side, ports in sides.items()})

    def run(self, feeds: Values) -> dict[str, Any]:
        self.check_ranges(feeds)
        openvino = import_openvino()
        request = self.compiled.create_infer_request()
        try:
            for index, port in enumerate(self.compiled.inputs):
                # An input that nothing uses is dropped, and one without a name is known by its position.
                name = next((name for name in feeds if name in port.names), self.inputs[index].name)
                request.set_input_tensor(index, _tensor(openvino, np.asarray(feeds[name], order="C")))
            request.infer()
        except RuntimeError as error:
            raise ModelError(f"OpenVINO failed: {plain_words(error)}") from error
        results = zip(self.outputs, request.output_tensors, strict=True)
        return {spec.name: _array(spec, tensor) for spec, tensor in results}


def _described(side: str, ports: Sequence[Any]) -> list[dict[str, Any]]:
    entries = []
    for index, port in enumerate(ports):
        kind, shape = port.get_element_type(), port.get_partial_shape()
        sizes = None if shape.rank.is_dynamic else [d.get_length() if d.is_static else None for d in shape]
        name = port.get_any_name() if port.names else f"{side[:-1]}_{index}"
        dtype = _DTYPES.get(kind.get_type_name()) or kind.to_dtype().name
        entries.append({"name": name, "dtype": dtype, "shape": sizes})
    return entries


def _tensor(openvino: Any, array: Any) -> Any:
    if array.dtype.name == "bfloat16":
        return openvino.Tensor(array.view(np.uint16), openvino.Shape(array.shape), openvino.Type.bf16)
    return openvino.Tensor(array.astype(str) if array.dtype == object else array)


def _array(spec: TensorSpec, tensor: Any) -> Any:
    if spec.dtype == "string":
        return tensor.str_data.astype(object)
    # numpy has no bfloat16 of its own, so OpenVINO gives those bits as float16.
    return np.array(tensor.data.view("bfloat16") if spec.dtype == "bfloat16" else tensor.data)
