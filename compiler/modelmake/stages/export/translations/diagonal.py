"""A diagonal, by index. Torch's translation masks and sums, which makes NaN of an infinity anywhere."""

import torch
from onnxscript import opset18 as op

from modelmake.stages.export.translations.table import Corrections
from modelmake.stages.export.translations.values import INT64, Value, constant

aten = torch.ops.aten
corrections = Corrections()


@corrections.of(aten.diagonal.default, aten.diagonal_copy.default)
def diagonal(x: Value, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Value:
    rank = len(x.shape)
    pair = [dim1 % rank, dim2 % rank]
    others = [axis for axis in range(rank) if axis not in pair]
    rows, columns = (op.Gather(op.Shape(x), constant(axis, INT64)) for axis in pair)
    top, left = constant(max(-offset, 0), INT64), constant(max(offset, 0), INT64)
    height, width = rows - top, columns - left
    steps = op.Range(constant(0, INT64), op.Where(height < width, height, width), constant(1, INT64))

    moved = op.Transpose(x, perm=[*others, *pair])
    shape = op.Concat(op.Shape(moved, end=-2), op.Unsqueeze(rows * columns, [0]), axis=0)
    return op.Gather(
        op.Reshape(moved, shape, allowzero=True), (steps + top) * columns + steps + left, axis=-1
    )
