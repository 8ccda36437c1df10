"""Operators on complex tensors that torch's exporter lacks. It holds such a number as a last axis of two."""

from onnxscript import opset18 as op

from modelmake.stages.export.translations.values import Value


def unsqueeze(pairs: Value, dim: int) -> Value:
    result: Value = op.Unsqueeze(pairs, [dim - 1 if dim < 0 else dim])
    return result
