"""Leaves the large weights of a 16-bit checkpoint as they are, and has the graph widen them as it runs.

Such a model computes what the float32 one does, and takes no room in the store.
"""

import numpy as np
import onnx
from onnx import helper

from modelmake.stages.onnx.casts import RawValue
from modelmake.stages.onnx.protos import assign, standard_opset
from modelmake.stages.onnx.scopes import unused_names
from modelmake.stages.onnx.slots import Slot, slot_of

_LEAST_BYTES = 1 << 16
# Before it, Cast takes no bfloat16.
_LEAST_OPSET = 13


def widen_in_graph(model: onnx.ModelProto, sources: dict[Slot, RawValue]) -> None:
    """Add a Cast for each such weight, and take that step out of its entry in `sources`."""
    graph = model.graph
    if (standard_opset(model) or 0) < _LEAST_OPSET:
        return
    inputs = {value.name for value in graph.input}
    overridable = {slot_of(tensor) for tensor in graph.initializer if tensor.name in inputs}
    narrow = {
        slot: source
        for slot, source in sources.items()
        if source.only_widens and source.size >= _LEAST_BYTES and slot not in overridable
    }
    if not narrow:
        return
    names, casts = unused_names(graph), []
    for tensor in graph.initializer:
        if (slot := slot_of(tensor)) and (source := narrow.get(slot)):
            wide, tensor.name = tensor.name, names.fresh(f"{tensor.name}/16 bits")
            tensor.data_type = helper.np_dtype_to_tensor_dtype(np.dtype(source.dtypes[0]))
            casts.append(helper.make_node("Cast", [tensor.name], [wide], to=tensor.FLOAT))
    assign(graph.node, [*casts, *graph.node])
    sources.update({slot: RawValue(source.cuts) for slot, source in narrow.items()})
