"""Carries out one step of a recipe."""

from collections.abc import Sequence

import numpy as np
from onnx import NodeProto, ValueInfoProto, helper

from modelmake.runtime.tensors import Array
from modelmake.stages.onnx.protos import attribute
from modelmake.stages.recipes.steps import STEPS
from modelmake.stages.recipes.stored import DOMAIN, Result


def evaluate(
    node: NodeProto, opset: int, inputs: Sequence[Array | None], results: Sequence[Result]
) -> list[Array]:
    """What `node` gives, with the types and the shapes of `results`."""
    # The model's own arithmetic would give the same infinities, and its check reports them.
    with np.errstate(all="ignore"):
        values = (
            _step(node, inputs) if node.domain == DOMAIN else _operator(node, opset, inputs, len(results))
        )
        return [
            np.asarray(value, helper.tensor_dtype_to_np_dtype(result.data_type)).reshape(tuple(result.dims))
            for result, value in zip(results, values, strict=False)
        ]


def _step(node: NodeProto, inputs: Sequence[Array | None]) -> Sequence[Array]:
    keywords = {entry.name: helper.get_attribute_value(entry) for entry in node.attribute}
    values = STEPS[node.op_type](*inputs, **keywords)
    return values if isinstance(values, tuple) else [values]


def _operator(node: NodeProto, opset: int, inputs: Sequence[Array | None], count: int) -> Sequence[Array]:
    """A standard operator runs in onnx's reference implementation."""
    # The commonest by far is spared that import.
    if node.op_type == "Transpose":
        return [np.transpose(np.asarray(inputs[0]), attribute(node, "perm"))]
    from onnx.reference import ReferenceEvaluator

    names = ["" if array is None else f"input_{place}" for place, array in enumerate(inputs)]
    call = helper.make_node(node.op_type, names, [f"output_{place}" for place in range(count)])
    call.attribute.extend(node.attribute)
    feeds = {name: array for name, array in zip(names, inputs, strict=True) if name}
    # Given a bare node, it would take the newest opset.
    given, made = ([ValueInfoProto(name=name) for name in side] for side in (feeds, call.output))
    graph = helper.make_graph([call], node.op_type, given, made)
    return list(map(np.asarray, ReferenceEvaluator(graph, opsets={"": opset}).run(None, feeds)))
