"""Checks that each weight of a quantized graph is a rounding of the source's, and puts the source's back.

A weight is checked whole, so a fault shows even in a channel or a token that no sample uses.
"""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, helper

from modelmake.core.base.errors import StageError
from modelmake.runtime.tensors import Array
from modelmake.stages.onnx.protos import attribute, mapped_tensor, read_tensor, store_beside
from modelmake.stages.onnx.scopes import all_initializers, all_nodes, producers_of, readers_of
from modelmake.stages.quantize.layers import INTEGERS, SCALE, WITH_BIAS, ZERO_POINT
from modelmake.stages.quantize.outliers import SHRUNK
from modelmake.stages.quantize.sharing import copied_from
from modelmake.stages.recipes.steps import pieces
from modelmake.stages.verify.judge import values_at

# Operators that take a weight with its scale and zero point: the places of those, by the weight's.
_SCALED_BY_READER = {
    "DequantizeLinear": {0: (1, 2)},
    "DynamicQuantizeLSTM": {1: (8, 9), 2: (10, 11)},
    "QAttention": {1: (4, 7)},
}
# A bias has 32 bits, and float32 arithmetic does not keep them all.
_ARITHMETIC = 1e-5


class NotARounding(StageError):
    """A weight of a quantized model is further from the source's than rounding could take it."""


@dataclass(frozen=True)
class Files:
    """The folders of the two models' external data."""

    source: Path
    quantized: Path

    def stored(self, tensor: TensorProto) -> Array:
        """The value of one of the quantized model's tensors."""
        return read_tensor(tensor, self.quantized)

    def original(self, tensor: TensorProto) -> Array:
        """The value of one of the source's tensors."""
        return mapped_tensor(tensor, self.source)

    def store(self, tensor: TensorProto, value: Array) -> None:
        """Give one of the quantized model's tensors a new value."""
        store_beside(tensor, value, self.quantized / "unrounded.data")


class Grid(NamedTuple):
    """What an integer stands for: `(integer - zero_point) * scale`. Both broadcast against the weight."""

    scale: Array
    zero_point: Array


def restore_weights(source: GraphProto, quantized: GraphProto, files: Files) -> None:
    """Give the initializers of `quantized` the values of `source`, in float32."""
    stored = all_initializers(source)
    originals = {name: tensor for name, tensor in stored.items() if tensor.data_type == tensor.FLOAT}
    integers = _IntegerWeights(source, quantized, files)
    for tensor in all_initializers(quantized).values():
        if (name := copied_from(tensor.name)) in originals:
            actual, original = files.stored(tensor), files.original(originals[name])
            require_close(name, actual, original.astype(actual.dtype), np.zeros(()))
            if tensor.data_type != tensor.FLOAT:
                files.store(tensor, original)
        elif tensor.name not in stored and (name := integers.name_in_source(tensor)) in originals:
            integers.restore(tensor, name, files.original(originals[name]))


class _IntegerWeights:
    """Finds what each tensor of integers stands for, from the nodes that read it."""

    def __init__(self, source: GraphProto, quantized: GraphProto, files: Files) -> None:
        self._graph, self._files = quantized, files
        self._tensors = all_initializers(quantized)
        self._originals = {node.name: node for node in source.node}
        self._producers = producers_of(quantized.node)
        self._scale_names = {
            n.output[0]: n.input[1] for n in quantized.node if n.op_type == "DequantizeLinear"
        }
        self._readers = defaultdict(list, readers_of(all_nodes(quantized.node)))

    def name_in_source(self, tensor: TensorProto) -> str:
        if not tensor.name.endswith(INTEGERS) or not self._readers[tensor.name]:
            return ""
        # A bias that layers share is copied for each, under another name.
        if (layer := self._layer_of_bias(tensor)) and layer.name in self._originals:
            return str(self._originals[layer.name].input[2])
        return copied_from(tensor.name.removesuffix(INTEGERS))

    def restore(self, tensor: TensorProto, name: str, original: Array) -> None:
        """Check `tensor` as each of its readers takes it, and give them `original` in its place."""
        integers, readers = self._files.stored(tensor), self._readers[tensor.name]
        factors = self._row_factors(readers[0])
        weight = original if factors is None else original / factors
        if layer := self._layer_of_bias(tensor):
            self._require_kernel_scale(layer, name, self._grid(tensor, readers[0]))
        unscaled = None
        for reader in readers:
            grid = self._grid(tensor, reader)
            expected = weight.swapaxes(1, 2) if reader.op_type == "DynamicQuantizeLSTM" else weight
            require_rounding(name, integers, grid, expected)
            if reader.op_type in _SCALED_BY_READER:
                self._replace_input(reader, tensor.name, weight)
            else:
                # A later node scales this reader's result, and stays.
                unscaled = weight / grid.scale
        if unscaled is not None:
            self._files.store(tensor, unscaled)

    def _replace_input(self, reader: NodeProto, name: str, weight: Array) -> None:
        """Have `reader` take the float `weight` in place of the tensor `name`."""
        own = f"{name}/float32"
        if own not in self._tensors:
            self._tensors[own] = self._graph.initializer.add(name=own)
            self._files.store(self._tensors[own], weight)
        reader.input[:] = [own if value == name else value for value in reader.input]
        if reader.op_type == "DequantizeLinear":
            reader.CopyFrom(helper.make_node("Identity", [own], reader.output, reader.name))

    def _grid(self, tensor: TensorProto, reader: NodeProto) -> Grid:
        stem = tensor.name.removesuffix(INTEGERS)
        names = [stem + SCALE, stem + ZERO_POINT]
        if places := _SCALED_BY_READER.get(reader.op_type, {}).get(list(reader.input).index(tensor.name)):
            names = [reader.input[place] for place in places]
        scale, zero_point = (self._files.stored(self._tensors[name]).astype(np.float32) for name in names)
        shape = [1] * len(tensor.dims)
        if reader.op_type == "DynamicQuantizeLSTM":
            shape = [tensor.dims[0], 1, -1]
        elif scale.size > 1:
            shape[attribute(reader, "axis", 1) if reader.op_type == "DequantizeLinear" else -1] = -1
        return Grid(scale.reshape(shape), zero_point.reshape(shape))

    def _layer_of_bias(self, tensor: TensorProto) -> NodeProto | None:
        if tensor.data_type != tensor.INT32:
            return None
        bias = self._readers[tensor.name][0].output[0]
        layers = (node for node in self._readers[bias] if node.op_type in WITH_BIAS)
        return next((node for node in layers if node.input[2:] == [bias] and self._scales(node)), None)

    def _scales(self, layer: NodeProto) -> list[Array]:
        """The scales of a layer's input and weight, if both are integers."""
        names = [self._scale_names.get(value, "") for value in layer.input[:2]]
        return [self._files.stored(self._tensors[name]) for name in names] if all(names) else []

    def _require_kernel_scale(self, layer: NodeProto, name: str, bias: Grid) -> None:
        """An integer kernel ignores the scale of a bias, and takes the product of the other two."""
        product = np.multiply(*self._scales(layer))
        if not np.allclose(bias.scale.ravel(), product.ravel(), rtol=_ARITHMETIC, atol=0):
            raise NotARounding(
                f'the scale of the bias "{name}" is not that of its layer\'s input times that of its weight, '
                "which integer kernels take it to be"
            )

    def _row_factors(self, dequantize: NodeProto) -> Array | None:
        """What `shrink_outliers` has multiplied a MatMul's input by, for each row of its weight."""
        weight = dequantize.output[0]
        for layer in self._readers[weight]:
            before = self._producers.get(layer.input[0]) if layer.input[1:] == [weight] else None
            while before and before.op_type in ("DequantizeLinear", "QuantizeLinear", "Identity"):
                before = self._producers.get(before.input[0])
            if before and SHRUNK in before.name and before.name not in self._originals:
                return self._files.stored(self._tensors[before.input[1]])[:, None]
        return None


def require_rounding(name: str, integers: Array, grid: Grid, weight: Array) -> None:
    """Raise `NotARounding` unless the integers are within a step of `weight`. It goes some rows at a time."""
    _require_shape(name, integers, weight)
    integers, weight, scales, zero_points = np.broadcast_arrays(*np.atleast_1d(integers, weight, *grid))
    for rows in pieces(weight):
        actual = (integers[rows].astype(np.float32) - zero_points[rows]) * scales[rows]
        allowed = np.abs(scales[rows]) + _ARITHMETIC * np.abs(weight[rows])
        require_close(name, actual, weight[rows], allowed, first_row=rows.start)


def _require_shape(name: str, actual: Array, expected: Array) -> None:
    if actual.shape != expected.shape:
        raise NotARounding(f'the weight "{name}" has another shape than the source\'s')


def require_close(name: str, actual: Array, expected: Array, allowed: Array, *, first_row: int = 0) -> None:
    """Raise `NotARounding` if a value in these rows of the weight `name` is off by more than `allowed`."""
    _require_shape(name, actual, expected)
    with np.errstate(invalid="ignore"):
        if (is_close := np.abs(actual - expected) <= allowed).all():
            return
        wrong = ~(is_close | (actual == expected) | np.isnan(expected))
    if wrong.any():
        at = np.unravel_index(np.argmax(wrong), wrong.shape)
        rows = f", in its rows from {first_row} on" if first_row else ""
        raise NotARounding(
            f'the weight "{name}" is not a rounding of the source\'s{rows}\n'
            f"  {values_at(at, actual, expected)}\n"
            f"  {np.count_nonzero(wrong)} of {wrong.size} values are off by more than a step"
        )
