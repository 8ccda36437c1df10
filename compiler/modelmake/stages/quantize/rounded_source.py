"""The source of a weight-only model on rounded weights, whose results that model must equal.

Each weight is unpacked here, by the operators' specifications, and must be what rounding to the nearest step
gives. Nothing of the quantizer runs, so its faults are not repeated.
"""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from onnx import NodeProto, TensorProto

from modelmake.core.worker.job import thread_share
from modelmake.runtime.tensors import Array, Values
from modelmake.stages.onnx.protos import (
    attribute,
    keep,
    mapped_tensor,
    transpose_weight,
)
from modelmake.stages.onnx.scopes import all_nodes, producers_of, unused_names
from modelmake.stages.onnx.sessions import open_model
from modelmake.stages.quantize.unrounded.weights import require_close
from modelmake.stages.verify.noise import Jitter
from modelmake.stages.verify.onnx_jitter import JitteredModel

# Where two integers are nearly as close, float32 arithmetic may choose either.
_SLACK = 1 + 1e-3
_PIECE = 1 << 17


class RoundedSource:
    """Runs the folded model `source` on the weights of `quantized`. A wrong one raises `NotARounding`."""

    def __init__(self, source: Path, quantized: Path) -> None:
        self._path = _write(source, quantized)

    def results(self, feeds: list[Values]) -> list[Values]:
        """The outputs for each of `feeds`. The memory that the runs take is given back."""
        return list(map(open_model(self._path).run, feeds))

    def __call__(self, feeds: Values) -> Values:
        return self.results([feeds])[0]

    def run_jittered(self, feeds: Values, jitter: Jitter) -> Values:
        return self._jittered.run(feeds, jitter)

    @cached_property
    def _jittered(self) -> JitteredModel:
        return JitteredModel(self._path, open_model)


class _Rounded(NamedTuple):
    """A quantized weight, with a row for each output channel or token."""

    integers: Array
    scales: Array
    zero_points: Array | None
    bits: int
    block_size: int

    def pieces(self, name: str, original: Array) -> Iterator[Array]:
        """The weight that it stands for, some rows at a time. It must be a rounding of `original`."""
        count = max(1, _PIECE // original.shape[1])
        for start in range(0, len(original), count):
            rows = slice(start, start + count)
            yield self._checked(name, rows, np.array(original[rows], order="C"))

    def _checked(self, name: str, rows: slice, original: Array) -> Array:
        length, width = original.shape
        padded = np.pad(original, ((0, 0), (0, gap))) if (gap := -width % self.block_size) else original
        blocks = padded.reshape(length, -1, self.block_size)
        is_signed, count = self.integers.dtype == np.int8, blocks.shape[1]
        top = 1 << self.bits - 1
        rounded = self._unpacked(self.integers[rows]).reshape(blocks.shape)
        rounded -= (
            top if self.zero_points is None else self._unpacked(self.zero_points[rows])[:, :count, None]
        )
        rounded *= self.scales[rows].reshape(length, count, 1)
        # numpy is slow along a short last axis.
        by_place = np.ascontiguousarray(blocks.transpose(2, 0, 1))
        low, high = (end(0, initial=0)[..., None] for end in (by_place.min, by_place.max))
        if is_signed or self.zero_points is None:
            step = np.maximum(-low, high) / (top - is_signed)
            # There is one step fewer on one side, so the largest values there are clipped.
            allowed = np.maximum(step / 2, np.abs(blocks) - (top - 1) * step)
        else:
            allowed = (high / (2 * top - 1) - low / (2 * top - 1)) / 2
        allowed = np.broadcast_to(allowed * _SLACK + 2 * top * np.finfo(np.float32).tiny, blocks.shape)
        rounded, allowed = (part.reshape(length, -1)[:, :width] for part in (rounded, allowed))
        require_close(name, rounded, original, allowed, first_row=rows.start)
        return rounded

    def _unpacked(self, packed: Array) -> Array:
        """The integers of each row, as floats. Of two in a byte, the first has the lower bits."""
        if self.bits == 4:
            wide = packed.astype("<u2")
            packed = ((wide | wide << 4) & 0x0F0F).view(np.uint8)
        return packed.reshape(len(packed), -1).astype(np.float32)


def _write(source: Path, quantized: Path) -> Path:
    model, weights = onnx.load(source, load_external_data=False), _Weights(quantized)
    graph, names = model.graph, unused_names(model.graph)
    originals = {tensor.name: tensor for tensor in graph.initializer}

    def save(number: int, node: NodeProto) -> tuple[int, ...] | None:
        """Write a layer's rounded weight, if it has one, and return its shape."""
        if (rounded := weights.of(node)) is None:
            return None
        original = mapped_tensor(originals[name := node.input[_weight_place(node)]], source.parent)
        original = original.T if _has_outputs_last(node) else original
        with source.with_name(f"rounded-{number}").open("wb") as file:
            file.writelines(
                piece.tobytes() for piece in rounded.pieces(name, original.reshape(len(original), -1))
            )
        return original.shape

    nodes = list(all_nodes(graph.node))
    with ThreadPoolExecutor(thread_share() or 1) as pool:
        shapes = list(pool.map(save, range(len(nodes)), nodes))
    for number, (node, shape) in enumerate(zip(nodes, shapes, strict=True)):
        if shape is None:
            continue
        place = _weight_place(node)
        tensor = graph.initializer.add(name=names.fresh(f"{node.input[place]}/rounded"), dims=shape)
        tensor.data_type, tensor.data_location = TensorProto.FLOAT, TensorProto.EXTERNAL
        tensor.external_data.add(key="location", value=f"rounded-{number}")
        node.input[place] = tensor.name
        if _has_outputs_last(node):
            transpose_weight(model, node)
    used = {name for node in nodes for name in node.input} | {value.name for value in graph.output}
    keep(graph.initializer, lambda tensor: tensor.name in used)
    path = source.with_name("rounded.onnx")
    path.write_bytes(model.SerializeToString())
    return path


def _has_outputs_last(layer: NodeProto) -> bool:
    """Whether a layer's weight has a column for each output channel, where a rounded one has a row."""
    return layer.op_type in ("MatMul", "Gemm") and not attribute(layer, "transB", 0)


def _weight_place(layer: NodeProto) -> int:
    return int(layer.op_type != "Gather")


class _Weights:
    """The rounded weights of a quantized model."""

    def __init__(self, path: Path) -> None:
        graph, self._folder = onnx.load(path, load_external_data=False).graph, path.parent
        self._tensors: dict[str, TensorProto] = {tensor.name: tensor for tensor in graph.initializer}
        self._nodes = {node.name: node for node in all_nodes(graph.node)}
        self._producers = producers_of(all_nodes(graph.node))

    def of(self, layer: NodeProto) -> _Rounded | None:
        """The weight of a layer of the source, if that layer has been quantized."""
        node = self._nodes.get(layer.name, layer)
        if node.op_type == "Conv" and node.input[1] != layer.input[1]:
            integers, scales, zeros = map(self._array, self._producers[node.input[1]].input)
            return _Rounded(integers, scales, zeros, 8, integers[0].size)
        if node.op_type not in ("MatMulNBits", "GatherBlockQuantized") or node.op_type == layer.op_type:
            return None
        packed = node.input[1] if node.op_type == "MatMulNBits" else self._producers[node.input[0]].input[0]
        zero_points = self._array(node.input[3]) if len(node.input) > 3 else None
        sizes = attribute(node, "bits"), attribute(node, "block_size")
        return _Rounded(self._array(packed), self._array(node.input[2]), zero_points, *sizes)

    def _array(self, name: str) -> Array:
        return mapped_tensor(self._tensors[name], self._folder)
