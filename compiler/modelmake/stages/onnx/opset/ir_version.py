"""The IR version: the lowest that a model's opsets and features allow."""

from collections.abc import Iterator

import onnx

from modelmake.core.base.errors import StageError
from modelmake.stages.onnx.protos import FREE_INITIALIZERS, STANDARD, drop_stored_inputs
from modelmake.stages.onnx.scopes import all_graphs, declared_values

# Element types are numbered in the order of their arrival: the last of each IR version.
_LAST_TYPE = {
    3: onnx.TensorProto.COMPLEX128,
    4: onnx.TensorProto.BFLOAT16,
    9: onnx.TensorProto.FLOAT8E5M2FNUZ,
    10: onnx.TensorProto.INT4,
    11: onnx.TensorProto.FLOAT4E2M1,
    12: onnx.TensorProto.FLOAT8E8M0,
    13: onnx.TensorProto.INT2,
}
_TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype")

Need = tuple[int, str]


def lowest_ir_version(model: onnx.ModelProto) -> int:
    return max(_needs(model).values(), default=3)


def set_ir_version(model: onnx.ModelProto, requested: int | None) -> None:
    """Give `model` the requested IR version if it fits, or by default the lowest that does."""
    lowest = lowest_ir_version(model)
    version = lowest if requested is None else requested
    if version > onnx.IR_VERSION:
        raise StageError(f"there is no IR version {version}.\nChoose one from {lowest} to {onnx.IR_VERSION}.")
    if version < lowest:
        unmet = [f"  {what}: IR version {need}" for what, need in _needs(model).items() if need > version]
        raise StageError(
            "\n".join([f"IR version {version} is too low for what the model uses:", *unmet])
            + f"\nThe lowest that would work is {lowest}. Leave ir_version out to get it, or lower the opset."
        )
    if 0 < model.ir_version < FREE_INITIALIZERS <= version:
        # Left among the inputs, they would turn from constants into defaults that a caller may replace.
        drop_stored_inputs(model)
    model.ir_version = version


def _needs(model: onnx.ModelProto) -> dict[str, int]:
    return {what: version for version, what in _model_needs(model)}


def _model_needs(model: onnx.ModelProto) -> Iterator[Need]:
    for entry in model.opset_import:
        if entry.domain in (*STANDARD, "ai.onnx.ml"):
            column, what = (2, "opset") if entry.domain in STANDARD else (3, "ai.onnx.ml opset")
            fitting = (row[1] for row in onnx.helper.VERSION_TABLE if int(row[column]) >= entry.version)
            yield next(fitting, onnx.IR_VERSION), f"{what} {entry.version}"
    if model.ir_version >= FREE_INITIALIZERS and model.graph.initializer:
        yield FREE_INITIALIZERS, "initializers that are not fixed inputs"
    if model.training_info:
        yield 7, "training information"
    if model.configuration:
        yield 11, "device configurations"
    graphs = [model.graph]
    for function in model.functions:
        yield 8, "local functions"
        if function.attribute_proto:
            yield 9, "default attributes of local functions"
        if function.overload:
            yield 10, "overloaded local functions"
        graphs.append(onnx.GraphProto(node=function.node, value_info=function.value_info))
    element_types: set[int] = set()
    for graph in graphs:
        for part in all_graphs(graph):
            yield from _graph_needs(part, element_types)
    for number in sorted(element_types & set(onnx.TensorProto.DataType.values())):
        version = next((version for version, last in _LAST_TYPE.items() if number <= last), onnx.IR_VERSION)
        yield version, f"the type {onnx.TensorProto.DataType.Name(number).lower()}"


def _graph_needs(graph: onnx.GraphProto, element_types: set[int]) -> Iterator[Need]:
    if graph.quantization_annotation:
        yield 5, "quantization annotations"
    if graph.sparse_initializer:
        yield 6, "sparse initializers"
    element_types.update(tensor.data_type for tensor in graph.initializer)
    element_types.update(tensor.values.data_type for tensor in graph.sparse_initializer)
    for value in declared_values(graph):
        yield from _type_needs(value.type, element_types)
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("t"):
                element_types.add(attribute.t.data_type)
            elif attribute.name in _TYPE_ATTRIBUTES and node.domain in STANDARD:
                element_types.add(attribute.i)


def _type_needs(kind: onnx.TypeProto, element_types: set[int]) -> Iterator[Need]:
    match kind.WhichOneof("value"):
        case "tensor_type":
            element_types.add(kind.tensor_type.elem_type)
        case "sparse_tensor_type":
            yield 8, "values of a sparse type"
        case "optional_type":
            yield 8, "optional values"
            yield from _type_needs(kind.optional_type.elem_type, element_types)
        case "sequence_type":
            yield from _type_needs(kind.sequence_type.elem_type, element_types)
        case "map_type":
            yield from _type_needs(kind.map_type.value_type, element_types)
