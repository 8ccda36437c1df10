"""A `Loop` whose body is written like any translation."""

from collections.abc import Callable, Sequence

import onnx_ir as ir
from onnxscript import evaluator
from onnxscript import opset18 as op

from modelmake.stages import torch_private
from modelmake.stages.export.translations.values import BOOL, INT64, Value, constant, typed


def repeat(times: Value, step: Callable[..., Sequence[Value]], start: Sequence[Value]) -> Sequence[Value]:
    """The values after so many calls of `step`, which must keep their types and shapes."""

    def parameter(dtype: ir.DataType, shape: ir.Shape | None) -> Value:
        return torch_private.symbolic_tensor(op, type=ir.TensorType(dtype), shape=shape)

    count, proceed = parameter(INT64, ir.Shape([])), parameter(BOOL, ir.Shape([]))
    before = [parameter(value.dtype, value.shape) for value in start]
    with evaluator.default_as(inner := torch_private.node_recorder(op)):
        after = [typed(new, old.dtype) for new, old in zip(step(*before), before, strict=True)]
        outputs = [typed(op.Identity(proceed), BOOL), *after]
    # Left alone, each graph names its values val_0, val_1, …, and a body may not repeat a name from outside.
    made = [value for node in inner.nodes for value in node.outputs]
    for index, value in enumerate([count, proceed, *before, *made]):
        value.name = f"loop_value_{index}"
    body = ir.Graph([count, proceed, *before], outputs, nodes=inner.nodes, name="step")

    # The node is made by hand, since `op.Loop` has one output however many the body has.
    results = [parameter(value.dtype, value.shape) for value in start]
    torch_private.add_node(
        ir.Node(
            "", "Loop", [times, constant(True, BOOL), *start], [ir.AttrGraph("body", body)], outputs=results
        )
    )
    return results
