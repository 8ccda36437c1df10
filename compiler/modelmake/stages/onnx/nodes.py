"""Writes the few nodes that a stage adds to a model, in the model's own opset."""

from typing import Any

import numpy as np
import onnx
from onnx.numpy_helper import from_array

from modelmake.stages.onnx.protos import standard_opset
from modelmake.stages.onnx.scopes import Names

_AXES_ARE_AN_INPUT = 18


class Nodes:
    """A list of nodes that is being written. Each new value gets a name from `names`."""

    def __init__(self, model: onnx.ModelProto, names: Names) -> None:
        self.written: list[onnx.NodeProto] = []
        self._opset = standard_opset(model) or 0
        self._names = names

    def add(self, operator: str, *inputs: str | np.ndarray, **attributes: Any) -> str:
        """Write a node, named after its first input, and return its output. Arrays become constants."""
        near = str(inputs[0])
        operands = [given if isinstance(given, str) else self.constant(near, given) for given in inputs]
        return self._write(operator, near, operands, **attributes)

    def constant(self, near: str, array: np.ndarray) -> str:
        return self._write("Constant", near, [], value=from_array(array))

    def reduce(self, operator: str, value: str, axis: int, **attributes: Any) -> str:
        if self._opset >= _AXES_ARE_AN_INPUT:
            return self.add(operator, value, np.array([axis], np.int64), **attributes)
        return self.add(operator, value, axes=[axis], **attributes)

    def _write(self, operator: str, near: str, inputs: list[str], **attributes: Any) -> str:
        result = self._names.fresh(f"{near}/{operator}")
        self.written.append(onnx.helper.make_node(operator, inputs, [result], **attributes))
        return result
