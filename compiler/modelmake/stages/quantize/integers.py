"""Adds the recipes that round weights to integers, once for all the layers that share a weight."""

from collections.abc import Sequence
from typing import NamedTuple

from onnx import TensorProto

from modelmake.stages.quantize.layers import INTEGERS, SCALE, ZERO_POINT
from modelmake.stages.quantize.sharing import copy_name
from modelmake.stages.recipes.editor import WeightEditor
from modelmake.stages.recipes.stored import Result


class Integers(NamedTuple):
    """The names of a quantized tensor's parts. It stands for `(values - zero_point) * scale`."""

    values: str
    scale: str
    zero_point: str


class Blocks(NamedTuple):
    """How a weight-only mode rounds a matrix: each run of `size` weights has a scale of its own."""

    bits: int
    size: int
    symmetric: bool


class IntegerWeights:
    """The rounded forms of a model's weights."""

    def __init__(self, editor: WeightEditor) -> None:
        self._editor = editor
        self._made: dict[object, Integers] = {}
        self._named: set[str] = set()

    def rounded(
        self,
        name: str,
        *,
        signed: bool = False,
        symmetric: bool = False,
        axes: Sequence[int] = (),
        order: Sequence[int] = (),
    ) -> Integers:
        """A weight in bytes. The keywords are those of the step `round_to_bytes`."""
        key = name, signed, symmetric, *axes, None, *order
        if key not in self._made:
            dims, kind = self._editor.constants[name].dims, TensorProto.INT8 if signed else TensorProto.UINT8
            channels = [dims[axis] for axis in axes]
            results = self._results(name, kind, [dims[axis] for axis in order] or dims, channels, channels)
            lists = {keyword: list(value) for keyword, value in (("axes", axes), ("order", order)) if value}
            names = self._editor.derive(
                "round_to_bytes", [name], results, signed=signed, symmetric=symmetric, **lists
            )
            self._made[key] = Integers(*names)
        return self._made[key]

    def in_blocks(self, name: str, blocks: Blocks, *, is_table: bool) -> Integers:
        """The matrix of `x @ W`, or a table of embeddings, as MatMulNBits takes it.

        A table and the head that is tied to it get the same tensors. If symmetric, it has no zero point.
        """
        tensor = self._editor.constants[name]
        original, is_transposed = self._editor.recipes.identity(tensor)
        key = original, is_transposed != is_table
        if key not in self._made:
            outputs, inputs = tensor.dims if is_table else tensor.dims[::-1]
            count, per_byte = -(-inputs // blocks.size), 8 // blocks.bits
            packed, zero_points = [outputs, count, blocks.size // per_byte], [outputs, -(-count // per_byte)]
            results = self._results(name, TensorProto.UINT8, packed, [outputs, count], zero_points)
            # Given the source itself, the step can read it in 16 bits.
            source = self._editor.recipes.transpose_of(tensor)
            names = self._editor.derive(
                "round_to_blocks",
                [source or name],
                results[: 2 if blocks.symmetric else 3],
                transposed=is_table != bool(source),
                bits=blocks.bits,
                block_size=blocks.size,
                symmetric=blocks.symmetric,
            )
            self._made[key] = Integers(*[*names, ""][:3])
        return self._made[key]

    def _results(
        self, name: str, kind: int, values: Sequence[int], scale: Sequence[int], zero_point: Sequence[int]
    ) -> list[Result]:
        """A weight's integers, scale and zero point, named as ONNX Runtime's quantizer would name them."""
        stem = copy_name(name, self._editor.names) if name in self._named else name
        self._named.add(name)
        return [
            Result(stem + INTEGERS, kind, values),
            Result(stem + SCALE, TensorProto.FLOAT, scale),
            Result(stem + ZERO_POINT, kind, zero_point),
        ]
