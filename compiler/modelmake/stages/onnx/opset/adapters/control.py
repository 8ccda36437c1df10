"""Scan, and the operators that are written with it."""

import onnx

from modelmake.stages.onnx.opset.registry import Replacement, lowers, raises
from modelmake.stages.onnx.opset.schemas import Blocked
from modelmake.stages.onnx.opset.site import END, Site, Value, tensor_type


@raises(9, "Scan")
def scan_of_a_batch(at: Site) -> Replacement:
    """Version 8 takes the first axis of everything for a batch, so an outer Scan walks over that."""
    if at.optional(0):
        raise Blocked("it has sequence lengths, which were removed in opset 9")
    batches = [value for value in at.inputs if value]
    count, directions = len(at.node.output), at.pop("directions")

    def one(*values: Value) -> list[Value]:
        return at.ops(count, "Scan", *values, scan_input_directions=directions, **at.attributes)

    body = at.subgraph(one, *(tensor_type(value.dtype, value.dims and value.dims[1:]) for value in batches))
    return at.ops(count, "Scan", *batches, body=body, num_scan_inputs=len(batches))


@lowers(26, "CumProd")
def cumulative_product(at: Site) -> Replacement:
    x, axis = at[0], at[1].cast(onnx.TensorProto.INT64).op("Reshape", [1])
    shape = x.op("Shape")
    axis = axis % shape.op("Size")
    outer, inner = (
        part.op("ReduceProd") for part in (shape.op("Slice", [0], axis), shape.op("Slice", axis + 1, [END]))
    )
    rows = x.reshape(at.vector(outer, shape.op("Gather", axis), inner)).op("Transpose", perm=[1, 0, 2])
    # A Scan cannot be of no steps, so a row of ones is added, and cut off again.
    ones = at.literal(1, x).op("Expand", at.vector(outer, inner))
    edge = ones.op("Unsqueeze", [0])

    def step(product: Value, row: Value) -> list[Value]:
        following = product * row
        return [following, product if at.get("exclusive") else following]

    row_type, backwards = tensor_type(x.dtype, [None, None]), [at.get("reverse")]
    _, products = at.ops(
        2,
        "Scan",
        ones,
        at.op("Concat", edge, rows, axis=0),
        body=at.subgraph(step, row_type, row_type),
        num_scan_inputs=1,
        scan_input_directions=backwards,
        scan_output_directions=backwards,
    )
    return products.op("Slice", [1], [END]).op("Transpose", perm=[1, 0, 2]).reshape(shape)
