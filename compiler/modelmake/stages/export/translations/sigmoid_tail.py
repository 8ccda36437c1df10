"""Small values of a sigmoid, for the operators that magnify them.

ONNX Runtime's `Sigmoid` is off by up to 1e-7, and is 0 from about -18 down. Elsewhere that does no harm.
"""

from typing import Any

import onnx_ir as ir
import torch
from onnxscript import opset18 as op

from modelmake.stages.export.translations.table import Translation
from modelmake.stages.export.translations.values import DOUBLE, FLOAT, Operand, Value, constant, typed

aten = torch.ops.aten
MAGNIFYING = tuple(
    operator.default
    for operator in (aten.log, aten.log2, aten.log10, aten.logit, aten.reciprocal, aten.rsqrt, aten.sqrt)
)


def with_exact_sigmoid(translation: Translation) -> Translation:
    def corrected(x: Operand, *args: Any, **kwargs: Any) -> Any:
        exact = _recomputed(x, depth=2)
        return translation(x if exact is None else exact, *args, **kwargs)

    return corrected


def _recomputed(y: Operand, depth: int) -> Value | None:
    """Recompute a sigmoid by torch's own formula, also behind a clamp or an added epsilon.

    Return None if `y` is no sigmoid.
    """
    node = y.producer() if isinstance(y, ir.Value) and y.dtype in (FLOAT, DOUBLE) else None
    if node is None or node.domain:
        return None
    if node.op_type == "Sigmoid":
        result = op.Reciprocal(constant(1, y.dtype) + op.Exp(op.Neg(node.inputs[0])))
    elif depth and node.op_type in ("Add", "Clip"):
        inner = _recomputed(node.inputs[0], depth - 1)
        if inner is None:
            return None
        result = getattr(op, node.op_type)(inner, *node.inputs[1:])
    else:
        return None
    result.shape = y.shape
    return typed(result, y.dtype)
