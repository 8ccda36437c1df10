"""Puts the weights into the model that the user's function gets, and takes them out of its result."""

import math
from collections.abc import Iterator

import onnx

from modelmake.core.base.errors import StageError
from modelmake.core.store.blobs import Store
from modelmake.core.store.bundle import StoredFile
from modelmake.stage_args.transform import TransformArgs
from modelmake.stages.onnx.link import slot_value
from modelmake.stages.onnx.protos import STANDARD
from modelmake.stages.onnx.scopes import Names, all_graphs, model_nodes
from modelmake.stages.onnx.slots import Slot, slot_of, slot_tensor
from modelmake.stages.onnx.split.hoist import hoist_weights
from modelmake.stages.onnx.split.structure import Structure
from modelmake.stages.transform.hidden_values import VALUE_FIELDS

WITHOUT_VALUES = (
    "With weights=False, a weight has only its name, dtype and shape. If the function needs more, "
    "leave out weights=False."
)
_LARGEST_LITERAL = 1024


class Table:
    """The table of the weights that a function returns, in all the parts of a model."""

    def __init__(self, store: Store, args: TransformArgs) -> None:
        self._store = store
        self._args = args
        self._names = Names()
        self._slots: dict[tuple[object, StoredFile], Slot] = {}
        self.values: dict[str, StoredFile] = {}

    def filled(self, source: onnx.ModelProto) -> onnx.ModelProto:
        """A copy of a slot graph, with its values unless those are hidden."""
        model = onnx.ModelProto()
        model.CopyFrom(source)
        for tensor in model.graph.initializer:
            if self._args.weights is not None and (slot := slot_of(tensor)):
                tensor.ClearField("data_location")
                tensor.ClearField("external_data")
                tensor.raw_data = self._store.read(slot_value(self._store, self._args.weights, slot))
        return model

    def emptied(self, model: onnx.ModelProto, source: onnx.ModelProto, who: str) -> onnx.ModelProto:
        """Make the function's result a slot graph. `source` is the one that it was made from."""
        old = {tensor.name: tensor for tensor in source.graph.initializer if slot_of(tensor)}
        hidden = old if self._args.weights is None else {}
        by_slot = {slot_of(tensor): tensor for tensor in hidden.values()}
        for name, tensor in _tensors(model):
            _check(name, tensor, by_slot.get(_slot(tensor)), was_hidden=name in hidden, who=who)
        weights, _ = hoist_weights(model, _Weights(model, source))
        for tensor in weights:
            slot = slot_of(tensor)
            if slot is None:
                slot = self._stored(tensor, slot_of(old[tensor.name]) if tensor.name in old else None, who)
            tensor.CopyFrom(slot_tensor(tensor.name, tensor.data_type, list(tensor.dims), slot))
        if sum(1 for _, tensor in _tensors(model) if slot_of(tensor)) > len(weights):
            raise StageError(f"{who} put a weight where it needs its values.\n{WITHOUT_VALUES}")
        # protobuf frees the values only with the message that held them.
        graph = onnx.ModelProto()
        graph.CopyFrom(model)
        return graph

    def _stored(self, tensor: onnx.TensorProto, was: Slot | None, who: str) -> Slot:
        """Store a tensor's value. Those that shared a slot, and are still equal, share one again."""
        try:
            raw = onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor)).raw_data
        except (KeyError, TypeError, ValueError) as error:
            raise StageError(
                f'{who} returned the tensor "{tensor.name}", whose values do not fit its dtype and shape: '
                f"{error}\nMake it with onnx.numpy_helper.from_array."
            ) from error
        value = self._store.put(raw)
        key = (was or tensor.name, value)
        if key not in self._slots:
            slot = self._slots[key] = Slot(self._args.table, self._names.fresh(tensor.name))
            self.values[slot.name] = value
        return self._slots[key]


class _Weights(Structure):
    """Leaves small constants in the graph where the source or the function had them there."""

    def __init__(self, model: onnx.ModelProto, source: onnx.ModelProto) -> None:
        super().__init__(model)
        self._slots = {tensor.name for tensor in source.graph.initializer if slot_of(tensor)}
        self._literals = {name for name, tensor in _tensors(source) if not slot_of(tensor)}
        self._literals.update(n.output[0] for n in model_nodes(model) if _is_constant(n))

    def is_weight(self, name: str, tensor: onnx.TensorProto) -> bool:
        if slot_of(tensor):
            return True
        is_literal = name in self._literals or not (tensor.dims or name in self._slots)
        if is_literal and math.prod(tensor.dims) <= _LARGEST_LITERAL:
            return False
        return super().is_weight(name, tensor)


def _check(
    name: str, tensor: onnx.TensorProto, original: onnx.TensorProto | None, *, was_hidden: bool, who: str
) -> None:
    """Refuse a tensor whose values are elsewhere, unless it is the hidden weight `original`, unchanged."""
    if original is not None:
        has_values = any(field.name in VALUE_FIELDS for field, _ in tensor.ListFields())
        is_moved = any(
            entry.key == "offset" and entry.value not in ("", "0") for entry in tensor.external_data
        )
        if has_values or is_moved or (tensor.data_type, tensor.dims) != (original.data_type, original.dims):
            raise StageError(f'{who} changed the weight "{name}".\n{WITHOUT_VALUES}')
    elif was_hidden or _slot(tensor):
        raise StageError(f'{who} changed the weight "{name}".\n{WITHOUT_VALUES}')
    elif tensor.data_location == tensor.EXTERNAL:
        raise StageError(
            f'{who} returned the tensor "{name}" with its values in an external file.\n'
            "Return a model that holds its values, as onnx.load gives it."
        )


def _slot(tensor: onnx.TensorProto) -> Slot | None:
    """Like `slot_of`, for a tensor whose location the function may have spoiled."""
    try:
        return slot_of(tensor)
    except ValueError:
        return None


def _is_constant(node: onnx.NodeProto) -> bool:
    return node.op_type == "Constant" and node.domain in STANDARD and bool(node.output)


def _tensors(model: onnx.ModelProto) -> Iterator[tuple[str, onnx.TensorProto]]:
    """The initializers and the attributes that are tensors, each with the name of its value."""
    for graph in all_graphs(model.graph):
        for tensor in graph.initializer:
            yield tensor.name, tensor
    for node in model_nodes(model):
        for attribute in node.attribute:
            for tensor in [attribute.t] if attribute.HasField("t") else attribute.tensors:
                yield node.output[0] if _is_constant(node) else tensor.name, tensor
