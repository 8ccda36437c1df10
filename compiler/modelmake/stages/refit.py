"""Templates: a runtime's own file without its weights, and the `refit` stage, which puts them in.

A template's one file holds the bytes between the weights. Its data has the name of the model's file, the
model's entries for the manifest, and each place: an offset into those bytes, a slot, and that slot's size.
"""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from modelmake.core.store.blobs import Store
from modelmake.core.store.bundle import Blob, Bundle, StoredFile
from modelmake.core.worker.job import Job, Outputs
from modelmake.stage_args.refit import GatherArgs, RefitArgs
from modelmake.stages.onnx.link import slot_value
from modelmake.stages.onnx.slots import Graph, Slot, slot_of

_FRAME = "template"


class Place(NamedTuple):
    """The bytes of a file that hold a slot's value."""

    offset: int
    size: int
    slot: Slot


def template_of(
    store: Store, name: str, content: memoryview, places: Iterable[Place], entries: Mapping[str, Any]
) -> Bundle:
    """Cut the `places` out of the file `name`. `entries` are for its manifest."""
    frame, listed, start = bytearray(), [], 0
    for offset, size, slot in sorted(places):
        assert start <= offset
        frame += content[start:offset]
        listed.append([len(frame), slot.location, size])
        start = offset + size
    frame += content[start:]
    return Bundle({_FRAME: store.put(frame)}, {"file": name, "places": listed, "entries": entries})


def run(job: Job, args: RefitArgs) -> Outputs:
    frame, data = job.store.read(args.template.files[_FRAME]), args.template.data
    pieces: list[Blob | bytes] = []
    start = 0
    for offset, location, size in data["places"]:
        value = slot_value(job.store, args.weights, Slot.at(location))
        assert value.size == size
        pieces += [frame[start:offset], *value.pieces]
        start = offset
    # One blob, since runtimes and quantizers map the file.
    file = job.store.put_chunks(job.store.chunks(StoredFile((*pieces, frame[start:]))))
    return {"model": Bundle({data["file"]: file}, data["entries"])}


def gather(job: Job, args: GatherArgs) -> Outputs:
    tensors = Graph.load(job.store, args.graph).model.graph.initializer
    files = {t.name: slot_value(job.store, args.weights, slot) for t in tensors if (slot := slot_of(t))}
    return {"slots": Bundle(files)}
