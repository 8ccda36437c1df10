"""Copies of graphs in which every value that onnx can infer has its type."""

from collections.abc import Iterable
from copy import deepcopy

import onnx

from modelmake.core.base.errors import StageError
from modelmake.stages.onnx.protos import STANDARD
from modelmake.stages.onnx.scopes import all_graphs, all_nodes

_FREE = "free input size "


def annotate_model(model: onnx.ModelProto) -> onnx.GraphProto:
    return annotate(model.graph, model.opset_import, model.functions)


def without_stale_sizes(model: onnx.ModelProto) -> onnx.ModelProto:
    """The model, or a copy with no sizes in `value_info` if its inputs contradict any of them.

    That happens when inputs are made dynamic by hand. It may do no harm until a new Shape node reads such a
    value: ONNX Runtime folds that to the stale size.
    """
    if not model.graph.value_info:
        return model
    general = deepcopy(model)
    for value in (value for graph in all_graphs(general.graph) for value in graph.value_info):
        value.type.CopyFrom(without_sizes(value.type))
    probe = deepcopy(general.graph)
    free = [d for value in probe.input for d in value.type.tensor_type.shape.dim if d.dim_value <= 0]
    for index, dimension in enumerate(free):
        dimension.dim_param = f"{_FREE}{index}"
    inferred = {v.name: v.type for v in annotate(probe, model.opset_import, model.functions).value_info}
    for value in model.graph.value_info:
        found = inferred.get(value.name, value.type).tensor_type.shape.dim
        for declared, real in zip(value.type.tensor_type.shape.dim, found, strict=False):
            is_known = real.dim_param.startswith(_FREE) or real.HasField("dim_value")
            if declared.dim_value > 0 and is_known and declared.dim_value != real.dim_value:
                return general
    return model


def annotate(
    graph: onnx.GraphProto,
    imports: Iterable[onnx.OperatorSetIdProto],
    functions: Iterable[onnx.FunctionProto] = (),
) -> onnx.GraphProto:
    model = onnx.ModelProto(
        ir_version=onnx.IR_VERSION, graph=graph, opset_import=imports, functions=functions
    )
    for node in all_nodes(model.graph.node):
        if node.domain in STANDARD:
            node.domain = ""
    for part in all_graphs(model.graph):
        # Runtimes make these dense as they load, but inference would stop at their sparse type.
        for sparse in part.sparse_initializer:
            dense = part.initializer.add(name=sparse.values.name, data_type=sparse.values.data_type)
            dense.dims.extend(sparse.dims)
            dense.data_location = onnx.TensorProto.EXTERNAL
        part.ClearField("sparse_initializer")
    try:
        return onnx.shape_inference.infer_shapes(model, data_prop=True).graph
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError) as error:
        raise StageError(
            f"the source is not a valid ONNX model: {error}\nRepair it, or export it again."
        ) from error


def without_sizes(kind: onnx.TypeProto | None) -> onnx.TypeProto:
    general = onnx.TypeProto()
    if kind is not None:
        general.CopyFrom(kind)
        for dimension in general.tensor_type.shape.dim:
            dimension.Clear()
    return general
