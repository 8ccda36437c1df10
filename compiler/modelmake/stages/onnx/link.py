"""Joins a slot graph with its weights. The result refers to the stored tensors, and copies none."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import TypeAlias, TypeVar

import onnx

from modelmake.core.base.errors import StageError
from modelmake.core.store.blobs import Store
from modelmake.core.store.bundle import Blob, Bundle, StoredFile
from modelmake.core.worker.job import Job, Outputs
from modelmake.stage_args.onnx import LinkArgs, NarrowLinkArgs, WeightTable
from modelmake.stages.copying import copy_each
from modelmake.stages.onnx.casts import Cut, RawValue
from modelmake.stages.onnx.parts import split, with_parts
from modelmake.stages.onnx.scopes import count_operators
from modelmake.stages.onnx.slots import Graph, Slot, signature, slot_of, spans_of
from modelmake.stages.onnx.widening import widen_in_graph

_EXTERNAL_FROM = 1 << 30
_PROTOBUF_LIMIT = (1 << 31) - 1
# Shape inference cannot read external data, so tensors that are small enough to be shapes stay inside.
_EMBEDDED_BELOW = 1024
# Runtimes map a tensor straight from the file only if it starts on a page.
_PAGE = 4096
_LONGEST_METADATA = 1000

Pieces: TypeAlias = list[Blob | bytes]
Message = TypeVar("Message", onnx.ModelProto, onnx.GraphProto, onnx.TensorProto)


def run_narrow(job: Job, args: NarrowLinkArgs) -> Outputs:
    """Link a model whose large weights stay in 16 bits, for a quick check."""
    return run(job, args, widens_in_graph=True)


def run(job: Job, args: LinkArgs, *, widens_in_graph: bool = False) -> Outputs:
    model = Graph.load(job.store, args.graph).model
    add_metadata(model, args.metadata)
    models = {args.file_name: model}
    if args.in_parts and len(parts := split(model)) > 1:
        models = {f"{name}.onnx": part for name, part in parts.items()}
    files: dict[str, StoredFile] = {}
    for name, part in models.items():
        files |= linked_files(
            job.store,
            part,
            args.weights,
            name,
            f"{name}.data",
            args.external_data,
            widens_in_graph=widens_in_graph,
        )
    described = {name: _description(part) for name, part in models.items()}
    extras, more = args.extras or Bundle(), args.described or Bundle()
    return {"model": Bundle({**files, **extras.files}, {**with_parts(described), **extras.data, **more.data})}


def add_metadata(model: onnx.ModelProto, metadata: Mapping[str, str]) -> None:
    if metadata:
        onnx.helper.set_model_props(model, {p.key: p.value for p in model.metadata_props} | dict(metadata))


def linked_files(
    store: Store,
    model: onnx.ModelProto,
    weights: Sequence[WeightTable],
    file_name: str,
    data_file: str,
    external_data: bool | None,
    *,
    widens_in_graph: bool = False,
) -> dict[str, StoredFile]:
    """The file of a slot graph with its weights, and `data_file` if it has one. `model` is used up."""
    slots = dict.fromkeys(slot for tensor in model.graph.initializer if (slot := slot_of(tensor)))
    sources = {slot: slot_source(weights, slot) for slot in slots}
    if widens_in_graph:
        widen_in_graph(model, sources)
    to_write = {slot: 0 if source.is_stored else source.size for slot, source in sources.items()}
    values = copy_each(lambda slot: sources[slot].stored(store), to_write)
    if external_data is None:
        external_data = sum(value.size for value in values.values()) >= _EXTERNAL_FROM
    data = _move_to_data_file(model, values, data_file) if external_data else []

    files = {file_name: stored(store, _encode_model(model, values))}
    if files[file_name].size > _PROTOBUF_LIMIT:
        raise StageError("the model is over 2 GiB, which one ONNX file cannot hold.\nSet external_data=True.")
    if external_data:
        files[data_file] = stored(store, data)
    return files


def _description(model: onnx.ModelProto) -> dict[str, object]:
    """The model's entries in the manifest."""
    return {
        **signature(model),
        "opsets": {entry.domain or "ai.onnx": entry.version for entry in model.opset_import},
        "ir_version": model.ir_version,
        "operators": count_operators(model),
        "metadata": {_brief(entry.key): _brief(entry.value) for entry in model.metadata_props},
    }


def _brief(value: str | bytes) -> str:
    """Shorten an entry of the metadata. protobuf gives bytes for a string that is not UTF-8."""
    text = value.decode(errors="replace") if isinstance(value, bytes) else value
    return text if len(text) <= _LONGEST_METADATA else f"{text[:_LONGEST_METADATA]}…"


def slot_value(store: Store, weights: Sequence[WeightTable], slot: Slot) -> StoredFile:
    """The raw bytes of a slot."""
    return slot_source(weights, slot).stored(store)


def slot_source(weights: Sequence[WeightTable], slot: Slot) -> RawValue:
    """How a slot's bytes follow from stored tensors."""
    table = weights[slot.table]
    if slot.name in table.slots.files:
        return RawValue([Cut.whole(table.slots.files[slot.name])])
    assert table.tensors
    entry, cuts = table.slots.data[slot.name], []
    for name, start, stop, total in (spans := spans_of(entry)):
        tensor = table.tensors.files[name]
        cuts.append(Cut(tensor, tensor.size * start // total, tensor.size * stop // total))
    dtypes = [table.tensors.data[spans[0][0]]["dtype"], *entry["casts"]]
    return RawValue(cuts, dtypes) if len(set(dtypes)) > 1 else RawValue(cuts)


def filled(store: Store, weights: Sequence[WeightTable], tensor: onnx.TensorProto) -> onnx.TensorProto:
    """A copy of `tensor` that holds its values, also if it is a slot."""
    if slot := slot_of(tensor):
        raw = store.read(slot_value(store, weights, slot))
        return onnx.TensorProto(name=tensor.name, data_type=tensor.data_type, dims=tensor.dims, raw_data=raw)
    return deepcopy(tensor)


def _move_to_data_file(model: onnx.ModelProto, values: Mapping[Slot, StoredFile], name: str) -> Pieces:
    """Point the large slots into the data file, and return that file."""
    pieces: Pieces = []
    offsets: dict[Slot, int] = {}
    end = 0
    for tensor in model.graph.initializer:
        slot = slot_of(tensor)
        if slot is None or values[slot].size < _EMBEDDED_BELOW:
            continue
        value = values[slot]
        if slot not in offsets:
            padding = -end % (_PAGE if value.size >= 16 * _PAGE else 64)
            offsets[slot] = end + padding
            pieces += [bytes(padding), *value.pieces]
            end += padding + value.size
        del tensor.external_data[:]
        for key, entry in {"location": name, "offset": offsets[slot], "length": value.size}.items():
            tensor.external_data.add(key=key, value=str(entry))
    return pieces


def _encode_model(model: onnx.ModelProto, values: Mapping[Slot, StoredFile]) -> Pieces:
    """The bytes that protobuf would write if every slot held its value."""
    tensors: list[Pieces] = []
    for tensor in model.graph.initializer:
        if slot := slot_of(tensor):
            tensor.ClearField("data_location")
            tensor.ClearField("external_data")
            tensors.append(_splice(tensor, "raw_data", [list(values[slot].pieces)]))
        else:
            tensors.append([tensor.SerializeToString()])
    return _splice(model, "graph", [_splice(model.graph, "initializer", tensors)])


def _splice(message: Message, field: str, entries: Sequence[Pieces]) -> Pieces:
    """Encode `message` with `entries`, which are encoded already, as the values of one field."""
    number = message.DESCRIPTOR.fields_by_name[field].number
    present = message.ListFields()
    before = type(message)(**{f.name: value for f, value in present if f.number < number})
    after = type(message)(**{f.name: value for f, value in present if f.number > number})
    pieces: Pieces = [before.SerializeToString()]
    length_delimited = _varint(number << 3 | 2)
    for entry in entries:
        pieces.append(length_delimited + _varint(StoredFile(tuple(entry)).size))
        pieces.extend(entry)
    return [*pieces, after.SerializeToString()]


def _varint(number: int) -> bytes:
    encoded = bytearray()
    while number > 0x7F:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*encoded, number])


def stored(store: Store, pieces: Pieces) -> StoredFile:
    """Join neighbouring bytes, and keep the long runs as blobs."""
    joined: Pieces = []
    run = bytearray()
    for piece in [*pieces, None]:
        if isinstance(piece, bytes):
            run += piece
            continue
        if run:
            joined += store.put(run).pieces if len(run) > 512 else [bytes(run)]
            run = bytearray()
        if piece is not None:
            joined.append(piece)
    return StoredFile(tuple(joined))
