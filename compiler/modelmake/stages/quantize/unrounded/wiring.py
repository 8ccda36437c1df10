"""Compares a model with its source node by node, allowing for the rounding of `int8-dynamic` if asked to.

Each node of the source must be there unchanged, or as integer operators whose scales cancel. That holds for
all inputs, where a run shows it for some. A graph of any other form may still be right, and has to be run.

Both models must be linked: only the main graph's initializers may then have their data in other files.
"""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper
from onnx.external_data_helper import ExternalDataInfo

from modelmake.core.base.hashing import hash_bytes
from modelmake.runtime.tensors import Array
from modelmake.stages.onnx.protos import CONTRIBUTED, callee, constant_tensor, mapped_tensor
from modelmake.stages.onnx.scopes import producers_of, used_names
from modelmake.stages.quantize.unrounded.weights import Grid, NotARounding, require_rounding


def is_source_but_for_rounding(source: Path, quantized: Path) -> bool:
    """Whether the graphs and the weights of two linked models show that one only rounds the other."""
    return _Comparison(_Graph(source), _Graph(quantized), may_round=True).finds_outputs_alike()


def is_source(source: Path, other: Path) -> bool:
    """Whether two linked models have the same nodes and the same weights."""
    return _Comparison(_Graph(source), _Graph(other), may_round=False).finds_outputs_alike()


def _declarations(model: ModelProto) -> tuple[object, ...]:
    """A model's inputs, outputs, functions and opsets, less ONNX Runtime's own, which has one version."""
    opsets = {entry.domain: entry.version for entry in model.opset_import if entry.domain != CONTRIBUTED}
    return model.graph.input, model.graph.output, model.functions, opsets


class _OtherForm(Exception):
    """A value is not computed in the way that was expected."""


def _expect(condition: object) -> None:
    if not condition:
        raise _OtherForm


def _attributes(node: NodeProto) -> dict[str, Any]:
    return {entry.name: helper.get_attribute_value(entry) for entry in node.attribute}


def _operation(node: NodeProto) -> tuple[object, ...]:
    return callee(node), node.input, node.output, node.attribute


class _Graph:
    """A linked model's nodes and constants. Asking for one that is not there raises `_OtherForm`."""

    def __init__(self, path: Path) -> None:
        self.model, self._folder = onnx.load(path, load_external_data=False), path.parent
        self.producers = producers_of(self.model.graph.node)
        self.tensors = {tensor.name: tensor for tensor in self.model.graph.initializer}
        self._inputs = {value.name for value in self.model.graph.input}

    def node(self, value: str, operator: str) -> NodeProto:
        node = self.producers.get(value, NodeProto())
        _expect((node.domain, node.op_type) == ("", operator))
        return node

    def operands(self, value: str, operator: str, count: int, **attributes: Any) -> Sequence[str]:
        """The inputs of the node that gives `value`, which has these attributes and no others."""
        node = self.node(value, operator)
        _expect(len(node.input) == count and _attributes(node) == attributes)
        return list(node.input)

    def is_made_by(self, value: str, operator: str) -> bool:
        return value in self.producers and self.producers[value].op_type == operator

    def constant(self, name: str, *kinds: int) -> Array:
        """The value of a Constant node, or of an initializer that no caller can replace."""
        if name in self.tensors:
            _expect(self.tensors[name].data_type in kinds and name not in self._inputs)
            return mapped_tensor(self.tensors[name], self._folder)
        tensor = constant_tensor(self.node(name, "Constant")) or TensorProto()
        _expect(tensor.data_type in kinds)
        return numpy_helper.to_array(tensor)

    def matrix(self, name: str) -> Array:
        """A float weight, which the graph may hold transposed."""
        if self.is_made_by(name, "Transpose"):
            _expect(_attributes(node := self.node(name, "Transpose")) in ({}, {"perm": [1, 0]}))
            return self.matrix(node.input[0]).T
        _expect((value := self.constant(name, TensorProto.FLOAT)).ndim == 2)
        return value

    def shares(self, name: str, other: "_Graph") -> bool:
        """Whether both graphs map an initializer from one place, such as a blob of the store."""
        tensor = self.tensors[name]
        if tensor.data_location != tensor.EXTERNAL or tensor != other.tensors[name]:
            return False
        location = ExternalDataInfo(tensor).location
        return (self._folder / location).samefile(other._folder / location)

    def fingerprint(self, name: str) -> tuple[object, ...]:
        """An initializer, in a form that is equal only for equal values."""
        tensor = self.tensors[name]
        if tensor.data_location != tensor.EXTERNAL:
            return tensor.data_type, tensor.dims, hash_bytes(tensor.raw_data) if tensor.raw_data else tensor
        _expect(tensor.data_type < TensorProto.UINT4)  # Packed values cannot be mapped as an array.
        values = mapped_tensor(tensor, self._folder).reshape(-1).view(np.uint8)
        return tensor.data_type, tensor.dims, hash_bytes(values.data)


class _Comparison:
    """Finds the values that both graphs compute alike. They have the same names in both."""

    def __init__(self, source: _Graph, quantized: _Graph, *, may_round: bool) -> None:
        self._source, self._quantized, self._may_round = source, quantized, may_round
        self._alike = {value.name for value in source.model.graph.input} - source.tensors.keys()

    def finds_outputs_alike(self) -> bool:
        source, quantized = self._source, self._quantized
        repeats_a_name = any(len(g.tensors) < len(g.model.graph.initializer) for g in (source, quantized))
        if repeats_a_name or _declarations(source.model) != _declarations(quantized.model):
            return False
        for name in source.tensors.keys() & quantized.tensors.keys():
            with suppress(_OtherForm):
                _expect(
                    source.shares(name, quantized) or source.fingerprint(name) == quantized.fingerprint(name)
                )
                self._alike.add(name)
        for node in source.model.graph.node:
            with suppress(_OtherForm, NotARounding):
                self._match(node)
                self._alike.update(node.output)
        return self._alike.issuperset(value.name for value in source.model.graph.output)

    def _match(self, node: NodeProto) -> None:
        """The other graph must compute what this node of the source does."""
        result = next(filter(None, node.output), "")
        if _operation(node) == _operation(self._quantized.producers.get(result, NodeProto())):
            _expect(used_names(node) <= self._alike)
            return
        _expect(self._may_round)
        match node.domain, node.op_type, list(node.input), _attributes(node):
            case "", "Gather", [table, indices], attributes:
                self._lookup(result, self._source.matrix(table), indices, attributes)
            case "", "MatMul", [rows, weight], _:
                self._scaled_product(result, rows, self._source.matrix(weight))
            case "com.microsoft", "FusedMatMul", [rows, weight], attributes if attributes == {"transB": 1}:
                self._scaled_product(result, rows, self._source.matrix(weight).T)
            case "", "Gemm", [rows, weight, *bias], attributes:
                is_transposed = attributes.pop("transB", 0)
                _expect(attributes.items() <= {"alpha": 1, "beta": 1, "transA": 0}.items())
                if any(bias):
                    result, *added = self._quantized.operands(result, "Add", 2)
                    _expect(added == bias and self._alike.issuperset(bias))
                matrix = self._source.matrix(weight)
                self._scaled_product(result, rows, matrix.T if is_transposed else matrix)
            case _:
                raise _OtherForm

    def _lookup(self, result: str, table: Array, indices: str, attributes: dict[str, Any]) -> None:
        """`result` must be the rows `indices` of `table`."""
        rows, scale, zero_point = self._quantized.operands(result, "DequantizeLinear", 3)
        integers, taken = self._quantized.operands(rows, "Gather", 2, **attributes)
        _expect(taken == indices and indices in self._alike)
        self._rounds(table, integers, scale, zero_point, shapes=[()])

    def _scaled_product(self, result: str, rows: str, weight: Array) -> None:
        """`result` must be `rows @ weight`. A row may be divided by its peak, and multiplied again."""
        graph = self._quantized
        _expect(rows in self._alike)
        product, peak = graph.operands(result, "Mul", 2)
        if graph.is_made_by(product, "Cast"):
            _expect(self._left_factor(result, weight) == rows)
            return
        _expect(graph.operands(self._left_factor(product, weight), "Div", 2) == [rows, peak])
        largest, least = graph.operands(peak, "Max", 2)
        _expect((floor := graph.constant(least, TensorProto.FLOAT)).shape == () and 0 < floor < np.inf)
        if len(graph.node(largest, "ReduceMax").input) == 1:
            (magnitudes,) = graph.operands(largest, "ReduceMax", 1, axes=[-1])
        else:
            magnitudes, axes = graph.operands(largest, "ReduceMax", 2)
            _expect(graph.constant(axes, TensorProto.INT64).tolist() == [-1])
        _expect(graph.operands(magnitudes, "Abs", 1) == [rows])

    def _left_factor(self, result: str, weight: Array) -> str:
        """The value that is multiplied by `weight`, in integers, to give `result`."""
        graph = self._quantized
        sums, scales = graph.operands(result, "Mul", 2)
        (whole,) = graph.operands(sums, "Cast", 1, to=TensorProto.FLOAT)
        values, integers, zero_point, weight_zero_point = graph.operands(whole, "MatMulInteger", 4)
        scale, weight_scale = graph.operands(scales, "Mul", 2)
        (rows,) = graph.operands(values, "DynamicQuantizeLinear", 1)
        _expect(graph.producers[values].output == [values, scale, zero_point])
        self._rounds(weight, integers, weight_scale, weight_zero_point, shapes=[(), weight.shape[1:]])
        return rows

    def _rounds(
        self, weight: Array, integers: str, scale: str, zero_point: str, *, shapes: list[tuple[int, ...]]
    ) -> None:
        """These tensors must be a rounding of `weight`, on a grid of one of `shapes`."""
        graph, kinds = self._quantized, (TensorProto.INT8, TensorProto.UINT8)
        zeros = graph.constant(zero_point, *kinds).astype(np.float32)
        grid = Grid(graph.constant(scale, TensorProto.FLOAT), zeros)
        _expect(grid.scale.shape == zeros.shape and zeros.shape in shapes and np.isfinite(grid.scale).all())
        require_rounding(integers, graph.constant(integers, *kinds), grid, weight)
