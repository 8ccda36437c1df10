"""Recovers the name of an operator's layer from the names that each converter gives to tensors."""

import re
from collections.abc import Mapping
from typing import Any

import onnx

from modelmake.stages.onnx.origins import Origin, Origins, result_of
from modelmake.stages.onnx.scopes import all_nodes
from modelmake.stages.tflite.flatbuffer import Flatbuffer, dtype_of

WEIGHT = "weight:"
"""The start of the name of a refitted weight. Its name in the PyTorch model follows."""

# The module that `from_torch` converts holds the user's own in this attribute.
_TORCH_ROOT = re.compile(r"\.FlatModule_flat/[^/;]+([^;]*)")
# A fused operator has the places of all its parts, with ";" between them. These are the parts with weights.
_TORCH_WEIGHTED = re.compile(r"(Conv|Linear|Embedding)[^./]*$")
_KERAS_WEIGHTED = re.compile(r"/(MatMul|convolution|Conv[23]D|depthwise|conv2d_transpose)[^/]*$")


def traced_layer(file: Flatbuffer, operator: Any) -> str | None:
    """The PyTorch module or the Keras layer that `operator` came from."""
    # An output of the model has lost the converter's name, and then only the weights have it.
    results = [index for index in operator.outputs if index not in file.main.outputs]
    for name in [file.main.tensors[index].name.decode() for index in results] + _weights(file, operator):
        if name.startswith(WEIGHT):
            return name.removeprefix(WEIGHT).rpartition(".")[0] or None
        if places := _TORCH_ROOT.findall(name):
            return _module(max(places, key=lambda p: (bool(_TORCH_WEIGHTED.search(p)), p.count("/"))))
        if "/" in name and "modelmake." not in name:
            steps = max(name.split(";"), key=lambda p: bool(_KERAS_WEIGHTED.search(p))).split("/")
            # The first step is the model, and the last is TensorFlow's operator.
            return "/".join(steps[1:-1]) or None
    return None


class OnnxLayers:
    """onnx2tf names a tensor after an ONNX value or node, and may add words such as "_conv_filter"."""

    def __init__(self, graph: onnx.GraphProto, origins: Origins, parts: Mapping[str, str]) -> None:
        self._parts = parts
        self._origins: dict[str, Origin] = {}
        weights = {tensor.name for tensor in graph.initializer}
        for node in all_nodes(graph.node):
            for name in (node.name, *node.output, *weights.intersection(node.input)):
                self._origins.setdefault(name, origins[result_of(node)])

    def __call__(self, file: Flatbuffer, operator: Any) -> str | None:
        results = [file.main.tensors[index].name.decode() for index in operator.outputs]
        # "<node>_input_nhwc" is named after its reader.
        for name in [*_weights(file, operator), *(name for name in results if "_input_n" not in name)]:
            while name not in self._origins and (shorter := re.fullmatch(r"(.+)_[a-z][a-z\d]*", name)):
                name = shorter[1]
            origin = self._origins.get(name, Origin())
            if layer := origin.layer() or origin.scope():
                return origin.in_part(layer, self._parts)
        return None


def _weights(file: Flatbuffer, operator: Any) -> list[str]:
    tensors = (file.main.tensors[index] for index in operator.inputs if index >= 0)
    return [t.name.decode() for t in tensors if file.is_constant(t) and dtype_of(t) == "float32"]


def _module(place: str) -> str | None:
    """litert-torch writes "/<class>_<attribute>" for each module that was called.

    A ModuleList is never called, so its name is lost, and "*" stands for it.
    """
    path: list[str] = []
    parent = ""
    for step in place.split("/")[1:]:
        kind, _, attribute = step.rpartition(".")[2].lstrip("_").partition("_")
        path += ["*", attribute] if attribute.isdigit() and parent != "Sequential" else [attribute]
        parent = kind
    return ".".join(path) or None
