"""The weights that recipes start from: their hashes and their values."""

from collections.abc import Sequence

import numpy as np
from onnx import TensorProto, helper

from modelmake.core.store.blobs import Store
from modelmake.core.store.bundle import Blob
from modelmake.runtime.tensors import Array
from modelmake.stage_args.onnx import WeightTable
from modelmake.stages.onnx.casts import RawValue
from modelmake.stages.onnx.in_place import MAPPED_FROM
from modelmake.stages.onnx.link import slot_source
from modelmake.stages.onnx.slots import Slot, spans_of

# A larger tensor is cast or joined by way of the store, and so takes no memory of its own.
_CAST_IN_MEMORY = 8 << 20


def slot_hash(weights: Sequence[WeightTable], slot: Slot) -> list[object]:
    """What a slot's value follows from, wherever it is stored and whatever it is called."""
    table = weights[slot.table]
    if slot.name in table.slots.files:
        return [table.slots.member_hash(slot.name)]
    assert table.tensors
    entry = table.slots.data[slot.name]
    return [*([table.tensors.member_hash(name), *run] for name, *run in spans_of(entry)), *entry["casts"]]


def slot_array(
    store: Store, weights: Sequence[WeightTable], slot: Slot, tensor: TensorProto, *, as_stored: bool = False
) -> Array:
    """A slot's value, with the type and the shape of `tensor`. A large one is mapped from the store.

    Args:
        as_stored: Leave in 16 bits the floats that the slot only widens to float32.
    """
    source = slot_source(weights, slot)
    dtype = helper.tensor_dtype_to_np_dtype(tensor.data_type)
    if as_stored and source.only_widens:
        source, dtype = RawValue(source.cuts), np.dtype(source.dtypes[0])
    if not source.is_stored and source.size <= _CAST_IN_MEMORY:
        return np.frombuffer(b"".join(source.chunks(store)), dtype).reshape(tuple(tensor.dims))
    value = source.stored(store)
    is_mapped = value.size >= MAPPED_FROM and [type(piece) for piece in value.pieces] == [Blob]
    raw = np.memmap(str(store.checked_path(value)), mode="r") if is_mapped else store.read(value)
    return np.frombuffer(raw, dtype).reshape(tuple(tensor.dims))
