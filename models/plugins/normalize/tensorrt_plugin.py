"""The TensorRT plugin behind the Normalize node. Importing this file registers it."""

import ctypes
from typing import Any

import numpy as np
import tensorrt as trt

NAME, VERSION, NAMESPACE = "Normalize", "1", "demo"


class Normalize(trt.IPluginV3, trt.IPluginV3OneCore, trt.IPluginV3OneBuild, trt.IPluginV3OneRuntime):
    def __init__(self, mean: float, std: float) -> None:
        for base in Normalize.__bases__:
            base.__init__(self)
        self.plugin_name, self.plugin_version, self.plugin_namespace = NAME, VERSION, NAMESPACE
        self.num_outputs = 1
        self.mean, self.std = np.float32([mean]), np.float32([std])

    def get_capability_interface(self, kind: Any) -> "Normalize":
        return self

    def clone(self) -> "Normalize":
        return Normalize(self.mean[0], self.std[0])

    def attach_to_context(self, context: Any) -> "Normalize":
        return self.clone()

    def get_fields_to_serialize(self) -> Any:
        return _fields(mean=self.mean, std=self.std)

    def get_output_data_types(self, input_types: list[Any]) -> list[Any]:
        return [input_types[0]]

    def get_output_shapes(self, inputs: list[Any], shape_inputs: list[Any], builder: Any) -> list[Any]:
        return [trt.DimsExprs(inputs[0])]

    def supports_format_combination(self, position: int, tensors: list[Any], num_inputs: int) -> bool:
        tensor = tensors[position].desc
        return tensor.type == trt.float32 and tensor.format == trt.TensorFormat.LINEAR

    def configure_plugin(self, inputs: list[Any], outputs: list[Any]) -> None:
        """Nothing here depends on the shapes."""

    def on_shape_change(self, inputs: list[Any], outputs: list[Any]) -> None:
        """Nothing here depends on the shapes."""

    def set_tactic(self, tactic: int) -> None:
        """There is only one tactic, but TensorRT still calls this, and the bindings have no default."""

    def enqueue(
        self,
        input_descs: list[Any],
        output_descs: list[Any],
        inputs: list[int],
        outputs: list[int],
        workspace: int,
        stream: int,
    ) -> None:
        """It computes on the host, and so needs only the driver. A plugin for speed launches a kernel."""
        values = np.empty(tuple(input_descs[0].dims), np.float32)
        host = values.ctypes.data
        _cuda("cuMemcpyDtoHAsync_v2", host, inputs[0], values.nbytes, stream)
        _cuda("cuStreamSynchronize", stream)
        values[...] = (values - self.mean) / self.std
        _cuda("cuMemcpyHtoDAsync_v2", outputs[0], host, values.nbytes, stream)
        _cuda("cuStreamSynchronize", stream)


class Creator(trt.IPluginCreatorV3One):
    def __init__(self) -> None:
        trt.IPluginCreatorV3One.__init__(self)
        self.name, self.plugin_version, self.plugin_namespace = NAME, VERSION, NAMESPACE
        self.field_names = _fields(mean=np.float32([]), std=np.float32([]))

    def create_plugin(self, name: str, fields: Any, phase: Any) -> Normalize:
        return Normalize(**{field.name: field.data[0] for field in fields})


def _fields(**values: np.ndarray) -> Any:
    kind = trt.PluginFieldType.FLOAT32
    return trt.PluginFieldCollection([trt.PluginField(name, data, kind) for name, data in values.items()])


def _cuda(function: str, *words: int) -> None:
    if status := getattr(ctypes.CDLL("libcuda.so.1"), function)(*map(ctypes.c_uint64, words)):
        raise RuntimeError(f"{function} gave CUDA error {status}")


creator = Creator()
trt.get_plugin_registry().register_creator(creator, NAMESPACE)
