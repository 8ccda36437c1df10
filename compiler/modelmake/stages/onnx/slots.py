"""The slot graph: an ONNX model whose weights are named, typed and shaped, but have no values.

A slot is an initializer of the main graph whose data is external, at the location "#<table>/<name>".
Shape inference accepts such a location without looking for a file. `<table>` is a position in the model's
list of weight tables, and `<name>` is an entry there. The initializer's own name is free to change, and
several initializers may share a slot.

A table is a bundle of slots. Its `files` hold the raw values that it owns. Its `data` maps each other
slot to `{"tensor": name, "casts": [dtype, ...]}`: a tensor of the checkpoint, cast to each dtype in turn.
One that loading has split or joined has `"spans": [[name, start, stop, total], ...]` in place of `"tensor"`.
Each is the part of a tensor's raw bytes from `start / total` to `stop / total`. They are laid end to end, and
then cast.
A checkpoint is a bundle whose `files` are raw tensors, and whose `data` has each one's `dtype` and `shape`,
among other members.
Raw means as in `TensorProto.raw_data`, and dtypes are spelled as numpy and ml_dtypes spell them.
"""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

import onnx

from modelmake.core.store.blobs import Store
from modelmake.core.store.bundle import Bundle
from modelmake.stages.onnx.protos import shape_of
from modelmake.stages.onnx.scopes import stored_names

CONSTANT_NODES = "constant_nodes"
"""The key of the slots that were Constant nodes, in the data of a graph that comes straight from a file."""


class Slot(NamedTuple):
    table: int
    name: str

    @classmethod
    def at(cls, location: str) -> "Slot":
        table, _, name = location[1:].partition("/")
        return cls(int(table), name)

    @property
    def location(self) -> str:
        return f"#{self.table}/{self.name}"


def slot_of(tensor: onnx.TensorProto) -> Slot | None:
    if tensor.data_location == onnx.TensorProto.EXTERNAL:
        for entry in tensor.external_data:
            if entry.key == "location" and entry.value.startswith("#"):
                return Slot.at(entry.value)
    return None


def spans_of(entry: Mapping[str, Any]) -> list[list[Any]]:
    """The spans of an entry in a table's `data`, also if it names one whole tensor."""
    return entry.get("spans") or [[entry["tensor"], 0, 1, 1]]


def slot_tensor(name: str, data_type: int, dims: Sequence[int], slot: Slot) -> onnx.TensorProto:
    tensor = onnx.TensorProto(name=name, data_type=data_type, dims=dims)
    tensor.data_location = onnx.TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value=slot.location)
    return tensor


@dataclass(frozen=True)
class Dimension:
    """The declared sizes of a dynamic dimension. Verification chooses its sizes from these."""

    example: int | None = None
    low: int | None = None
    high: int | None = None
    edges: tuple[int, ...] = ()
    """The dimension's size in each case where the source may take another branch than the traced one."""

    def allows(self, size: int) -> bool:
        return (self.low or 0) <= size and (self.high is None or size <= self.high)


@dataclass(frozen=True)
class Graph:
    """A slot graph, with what is known of the dynamic dimensions of its inputs, by name."""

    model: onnx.ModelProto
    dimensions: Mapping[str, Dimension] = field(default_factory=dict)

    @classmethod
    def load(cls, store: Store, bundle: Bundle) -> "Graph":
        model = onnx.ModelProto.FromString(store.read(bundle.files["graph"]))
        return cls(model, dimensions_in(bundle.data))

    def save(self, store: Store) -> Bundle:
        graph = store.put(self.model.SerializeToString(deterministic=True))
        return Bundle({"graph": graph}, dimensions_data(self.dimensions))


def dimensions_data(dimensions: Mapping[str, Dimension]) -> dict[str, Any]:
    """The entry of a bundle's data that `dimensions_in` reads."""
    return {"dimensions": {name: asdict(entry) for name, entry in sorted(dimensions.items())}}


def dimensions_in(data: Mapping[str, Any]) -> dict[str, Dimension]:
    stored = data.get("dimensions", {}).items()
    return {name: Dimension(**entry | {"edges": tuple(entry["edges"])}) for name, entry in stored}


def checker_fault(model: onnx.ModelProto) -> str | None:
    """The ONNX checker's objection to a model, or None."""
    if any(map(slot_of, model.graph.initializer)):
        # It would ask whether each slot's location is a link, and those would all be reads of the action.
        model = deepcopy(model)
        for tensor in filter(slot_of, model.graph.initializer):
            tensor.CopyFrom(onnx.TensorProto(name=tensor.name, data_type=tensor.data_type, dims=[0]))
    try:
        onnx.checker.check_model(model)
    except onnx.checker.ValidationError as error:
        return str(error).strip()
    return None


def signature(model: onnx.ModelProto) -> dict[str, list[dict[str, Any]]]:
    """The `inputs` that a caller must give and the `outputs`, each with `name`, `dtype` and `shape`."""
    graph = model.graph
    defaulted = set(stored_names(graph))
    return {
        "inputs": [_describe(value) for value in graph.input if value.name not in defaulted],
        "outputs": [_describe(value) for value in graph.output],
    }


def _describe(value: onnx.ValueInfoProto) -> dict[str, Any]:
    """A value's entry in a signature. What is not a tensor has its kind as dtype: "sequence"."""
    tensor = value.type.tensor_type
    if not tensor.elem_type:
        kind = (value.type.WhichOneof("value") or "unknown").removesuffix("_type")
        return {"name": value.name, "dtype": kind, "shape": None}
    is_text = tensor.elem_type == onnx.TensorProto.STRING
    dtype = "string" if is_text else onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type).name
    return {"name": value.name, "dtype": dtype, "shape": shape_of(value.type)}
