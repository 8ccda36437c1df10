"""Tells a model's weights from the constants that are part of its structure: shapes, axes, scales.

The answer depends on how a tensor is used, on its dtype and on its shape, and never on its value.
"""

import math
from collections.abc import Sequence

import onnx

from modelmake.stages.onnx.protos import STANDARD, FunctionId, callee, local_functions
from modelmake.stages.onnx.scopes import all_graphs, all_nodes, stored_names

# The inputs whose values shape inference or a change of opset must see.
_STRUCTURAL_INPUTS = {
    (0,): "BlackmanWindow ConstantOfShape HammingWindow HannWindow If",
    (1,): "AffineGrid CenterCropPad CumProd CumSum Expand ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp "
    "ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare Reshape Split SplitToSequence "
    "Squeeze TopK Trilu Unsqueeze Upsample",
    (2,): "MaxUnpool",
    (0, 1): "Loop MelWeightMatrix",
    (1, 2): "Col2Im DFT Dropout OneHot Tile",
    (1, 3): "STFT",
    (0, 1, 2): "Range",
    (1, 2, 3): "Pad Resize",
    (1, 2, 3, 4): "Slice",
}
_POSITIONS = {op: positions for positions, ops in _STRUCTURAL_INPUTS.items() for op in ops.split()}
_LARGEST_STRUCTURE = 4096
_LONGEST_SHAPE = 8


class Structure:
    def __init__(self, model: onnx.ModelProto) -> None:
        self._functions = local_functions(model)
        self._called: dict[FunctionId, list[int]] = {}
        stored = {name for graph in all_graphs(model.graph) for name in stored_names(graph)}
        self._names = self._structural_names(list(all_nodes(model.graph.node)), stored)

    def is_weight(self, name: str, tensor: onnx.TensorProto) -> bool:
        size = math.prod(tensor.dims)
        if size == 0 or tensor.data_type == tensor.STRING:
            return False
        # A tensor that looks like a shape stays, since an unknown operator may take it as one.
        if tensor.data_type == tensor.INT64 and len(tensor.dims) <= 1 and size <= _LONGEST_SHAPE:
            return False
        return name not in self._names or size > _LARGEST_STRUCTURE

    def _structural_names(self, nodes: Sequence[onnx.NodeProto], fixed: set[str]) -> set[str]:
        """The values at structural inputs, and those that give them from constants and shapes alone."""
        operands: dict[str, Sequence[str]] = {}
        for node in nodes:
            if node.op_type in ("Shape", "Size"):
                fixed.update(node.output)
            elif all(name in fixed for name in node.input if name):
                fixed.update(node.output)
                operands.update(dict.fromkeys(node.output, node.input))
        pending = [node.input[i] for node in nodes for i in self._positions(node) if i < len(node.input)]
        names = {""}
        while pending:
            if (name := pending.pop()) not in names:
                names.add(name)
                pending += operands.get(name, ())
        return names

    def _positions(self, node: onnx.NodeProto) -> Sequence[int]:
        key = callee(node)
        if key not in self._functions:
            return _POSITIONS.get(node.op_type, ()) if node.domain in STANDARD else ()
        if key not in self._called:
            self._called[key] = []  # Ends the walk of a function that calls itself.
            function = self._functions[key]
            names = self._structural_names(list(all_nodes(function.node)), set())
            self._called[key] = [index for index, name in enumerate(function.input) if name in names]
        return self._called[key]
