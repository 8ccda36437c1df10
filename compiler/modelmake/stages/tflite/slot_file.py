"""`SlotFile`: a TFLite model in which some constants are slots, whose values come later."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from onnx import TensorProto, helper, numpy_helper

from modelmake.stages.onnx.slots import slot_of
from modelmake.stages.recipes.stored import Result
from modelmake.stages.recipes.writer import Recipes
from modelmake.stages.tflite.flatbuffer import Flatbuffer, dtype_of, shape_of
from modelmake.stages.tflite.layer_names import WEIGHT


class SlotFile:
    """`slots` holds tensors of the main subgraph, by their indices."""

    def __init__(self, file: Flatbuffer, recipes: Recipes, slots: dict[int, TensorProto]) -> None:
        self.file, self.slots, self._recipes = file, slots, recipes
        for index, slot in slots.items():
            file.main.tensors[index].name = (WEIGHT + slot.name).encode()

    def is_constant(self, index: int) -> bool:
        return index in self.slots or self.file.is_constant(self.file.main.tensors[index])

    def derive(self, step: str, inputs: Sequence[int], results: Sequence[int], **attributes: Any) -> None:
        """Make constants of the tensors `results`, which then hold what a step of a recipe gives."""
        tensors, operands = self.file.main.tensors, [self._operand(index) for index in inputs]
        name = next((self.slots[index].name for index in inputs if index in self.slots), "constant")
        wanted = [Result(name, _data_type(tensors[index]), shape_of(tensors[index])) for index in results]
        for index, value in zip(
            results, self._recipes.step(step, operands, wanted, **attributes), strict=True
        ):
            tensors[index].name = (WEIGHT + name).encode()
            if slot_of(value):
                self.slots[index] = value
            else:
                self.file.set_values(tensors[index], numpy_helper.to_array(value))

    def serialized(self) -> tuple[memoryview, list[tuple[int, TensorProto]]]:
        """The file, with zeros for the slots that it has, and the offset of each."""
        main = self.file.main
        used = {*main.outputs, *(index for operator in main.operators for index in operator.inputs or ())}
        buffers = {}
        for index in sorted(used & self.slots.keys()):
            tensor = main.tensors[index]
            self.file.set_values(tensor, np.zeros(shape_of(tensor), dtype_of(tensor)))
            buffers[tensor.buffer] = self.slots[index]
        self.file.drop_unused()
        content = self.file.serialized()
        start, model = np.frombuffer(content, np.uint8).ctypes.data, schema.Model.GetRootAs(content)
        places = [(model.Buffers(n).DataAsNumpy().ctypes.data - start, slot) for n, slot in buffers.items()]
        return memoryview(content), places

    def _operand(self, index: int) -> TensorProto:
        tensor = self.file.main.tensors[index]
        if index in self.slots:
            return self.slots[index]
        return numpy_helper.from_array(self.file.values(tensor).reshape(shape_of(tensor)))


def _data_type(tensor: Any) -> int:
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype_of(tensor))))
