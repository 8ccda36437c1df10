"""Repairs the operators that take only int64 indices, where an exporter has given them int32."""

import onnx_ir as ir

_INT64_ONLY = ("ScatterND", "GatherND")


def widen_indices(model: ir.Model) -> None:
    for node in ir.traversal.RecursiveGraphIterator(model.graph):
        if node.domain == "" and node.op_type in _INT64_ONLY:
            indices = node.inputs[1]
            assert indices is not None and node.graph is not None
            if indices.dtype != ir.DataType.INT64:
                cast = ir.node("Cast", [indices], {"to": ir.DataType.INT64})
                node.graph.insert_before(node, cast)
                cast.outputs[0].dtype, cast.outputs[0].shape = ir.DataType.INT64, indices.shape
                node.replace_input_with(1, cast.outputs[0])
