"""Reads and edits the fields of ONNX's messages, where one thing has several spellings or no setter."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import onnx
from onnx import external_data_helper, helper, numpy_helper

from modelmake.stages.onnx.scopes import model_nodes, stored_names

STANDARD = ("", "ai.onnx")
"""The two spellings of the standard operators' domain."""
CONTRIBUTED = "com.microsoft"
"""The domain of ONNX Runtime's own operators."""
FREE_INITIALIZERS = 4
"""Before this IR version, every initializer had to be listed as an input, though it could not be fed."""
# Shape inference cannot read external data, and may need the values of a small tensor.
_LEAST_EXTERNAL = 1024

FunctionId: TypeAlias = tuple[str, str, str]
"""A domain, a name and an overload."""


def standard_opset(owner: onnx.ModelProto | onnx.FunctionProto) -> int | None:
    return next((entry.version for entry in owner.opset_import if entry.domain in STANDARD), None)


def opset_imports(model: onnx.ModelProto) -> list[onnx.OperatorSetIdProto]:
    """The opset imports of a model's local functions, and then its own."""
    return [entry for owner in (*model.functions, model) for entry in owner.opset_import]


def use_one_spelling(model: onnx.ModelProto) -> None:
    """Call the standard domain "" throughout."""
    entries: list[onnx.NodeProto | onnx.OperatorSetIdProto] = [*model_nodes(model), *opset_imports(model)]
    for entry in entries:
        if entry.domain == "ai.onnx":
            entry.domain = ""


def use_contributed(model: onnx.ModelProto) -> None:
    """Let a model hold ONNX Runtime's own operators."""
    if all(entry.domain != CONTRIBUTED for entry in model.opset_import):
        model.opset_import.add(domain=CONTRIBUTED, version=1)


def transpose_weight(model: onnx.ModelProto, product: onnx.NodeProto) -> None:
    """Make a MatMul or a Gemm multiply by the transpose of its second input."""
    keep(product.attribute, lambda entry: entry.name != "transB")
    product.attribute.append(helper.make_attribute("transB", 1))
    if product.op_type == "MatMul":
        product.op_type, product.domain = "FusedMatMul", CONTRIBUTED
        use_contributed(model)


def add_output(node: onnx.NodeProto, name: str) -> None:
    """Give an If, a Loop or a Scan an output for a value that its subgraphs now return last."""
    node.output.append(name)
    for entry in node.attribute:
        if entry.name in ("scan_output_axes", "scan_output_directions"):
            entry.ints.append(0)


def local_functions(model: onnx.ModelProto) -> dict[FunctionId, onnx.FunctionProto]:
    return {(function.domain, function.name, function.overload): function for function in model.functions}


def callee(node: onnx.NodeProto) -> FunctionId:
    return node.domain, node.op_type, node.overload


def attribute(node: onnx.NodeProto, name: str, default: Any = None) -> Any:
    found = (helper.get_attribute_value(a) for a in node.attribute if a.name == name and not a.ref_attr_name)
    return next(found, default)


def constant_tensor(node: onnx.NodeProto) -> onnx.TensorProto | None:
    """The value of a Constant node, whichever attribute holds it, unless it is sparse."""
    for attribute in node.attribute:
        if attribute.name == "value":
            tensor: onnx.TensorProto = attribute.t
            return tensor
        kind = attribute.name.removeprefix("value_").removesuffix("s")
        if dtype := {"int": np.int64, "float": np.float32, "string": object}.get(kind):
            return numpy_helper.from_array(np.array(helper.get_attribute_value(attribute), dtype))
    return None


def read_tensor(tensor: onnx.TensorProto, folder: Path) -> np.ndarray:
    """The value of a tensor whose data may be in `folder`. `to_array` alone would leave the bytes in it."""
    copy = onnx.TensorProto()
    copy.CopyFrom(tensor)
    return numpy_helper.to_array(copy, str(folder))


def mapped_tensor(tensor: onnx.TensorProto, folder: Path) -> np.ndarray:
    """Like `read_tensor`, but external data is mapped, and so takes no memory of its own."""
    if tensor.data_location != tensor.EXTERNAL:
        return numpy_helper.to_array(tensor)
    place, dtype = (
        external_data_helper.ExternalDataInfo(tensor),
        helper.tensor_dtype_to_np_dtype(tensor.data_type),
    )
    # Given a `Path`, numpy would resolve it, with a system call for each folder on the way.
    path = str(folder / place.location)
    return np.asarray(np.memmap(path, dtype, "r", place.offset or 0, tuple(tensor.dims)))


def store_beside(tensor: onnx.TensorProto, value: np.ndarray, file: Path) -> None:
    """Give a tensor a new value. A large one is appended to `file`, since a model file holds only 2 GiB."""
    if value.nbytes < _LEAST_EXTERNAL:
        tensor.CopyFrom(numpy_helper.from_array(np.asarray(value), tensor.name))
        return
    kind = helper.np_dtype_to_tensor_dtype(value.dtype)
    tensor.CopyFrom(onnx.TensorProto(name=tensor.name, data_type=kind, dims=value.shape, raw_data=b""))
    with file.open("ab") as data:
        offset, length = data.tell(), data.write(np.ascontiguousarray(value).data)
    external_data_helper.set_external_data(tensor, file.name, offset, length)
    tensor.ClearField("raw_data")


def shape_of(kind: onnx.TypeProto) -> list[int | str | None] | None:
    """Each dimension of a tensor as a number, a name or None. The whole is None if the rank is unknown."""
    if not kind.tensor_type.HasField("shape"):
        return None
    return [
        d.dim_value if d.HasField("dim_value") and d.dim_value >= 0 else d.dim_param or None
        for d in kind.tensor_type.shape.dim
    ]


def with_inferred_shapes(model: onnx.ModelProto, *, data_prop: bool = True) -> onnx.ModelProto | None:
    """A copy of `model` with the shapes that onnx can infer, or None if inference fails."""
    try:
        return onnx.shape_inference.infer_shapes(model, data_prop=data_prop)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError) as error:
        print(f"Its shapes cannot be inferred: {error}")
        return None


def drop_stored_inputs(model: onnx.ModelProto) -> None:
    """Make constants of the initializers that are inputs too, which a caller could otherwise replace."""
    stored = set(stored_names(model.graph))
    keep(model.graph.input, lambda value: value.name not in stored)
    model.ir_version = max(model.ir_version, FREE_INITIALIZERS)


def assign(field: Any, items: Iterable[Any]) -> None:
    """Make a repeated field hold copies of `items`, which may come from that field."""
    items = list(items)
    del field[:]
    field.extend(items)


def keep(field: Any, wanted: Callable[..., bool]) -> None:
    """Remove the rest from a repeated field."""
    if len(kept := [item for item in field if wanted(item)]) < len(field):
        assign(field, kept)
