"""Lets ONNX Runtime map a linked model's large tensors straight from the store.

Copying a model out and parsing it costs a check more than running it. The model that is run here is parsed
from the artifact's own bytes, and each tensor is the very blob that those bytes hold at its place.
"""

import math
import os
import tempfile
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from modelmake.core.store.blobs import stays_inside
from modelmake.core.store.bundle import Blob, Bundle, StoredFile
from modelmake.core.worker.job import Job
from modelmake.stages.onnx.protos import attribute, keep, transpose_weight
from modelmake.stages.onnx.scopes import graph_reads
from modelmake.stages.onnx.sessions import extract
from modelmake.stages.onnx.split.wire import ITSELF, read_skeleton

MAPPED_FROM = 1 << 16
LARGE_WEIGHT = 1 << 20

_Holes = dict[tuple[str, int, int], Blob]


def in_place(job: Job, model: Bundle) -> Path:
    """Write a model file for ONNX Runtime only: its data files are hard links, which onnx refuses."""
    name, folder = next(iter(model.files)), Path(tempfile.mkdtemp(dir=job.scratch))
    if not all(stays_inside(file) and "/" not in file for file in model.files):
        return extract(job, model)
    holes: _Holes = {}
    for file, stored in model.files.items():
        # The model's data files are named after it. The others, such as a tokenizer, hold no tensors.
        if file.startswith(name):
            holes |= _write_with_holes(job, stored, folder / file, ITSELF if file == name else file)
        else:
            job.store.extract({file: stored}, folder)
    try:
        if not holes or _point_at_blobs(job, folder / name, holes):
            return folder / name
    except (DecodeError, KeyError, ValueError, OSError):
        pass  # A hole was not a tensor, or this file system has no hard links.
    return extract(job, model)


def _write_with_holes(job: Job, stored: StoredFile, path: Path, location: str) -> _Holes:
    """Write a sparse file that lacks the large blobs, and return their places.

    The first and the last piece of the model's own file hold the graph, and are always written.
    """
    holes = {}
    with path.open("wb") as file:
        for number, piece in enumerate(stored.pieces, 1):
            is_graph = location == ITSELF and number in (1, len(stored.pieces))
            if isinstance(piece, Blob) and piece.size >= MAPPED_FROM and not is_graph:
                holes[location, file.tell(), piece.size] = piece
                file.seek(piece.size, os.SEEK_CUR)
            else:
                file.writelines(job.store.chunks(StoredFile((piece,))))
    return holes


def _point_at_blobs(job: Job, path: Path, holes: _Holes) -> bool:
    """Point the tensors in the holes at the store's blobs. False unless each hole is exactly one tensor."""
    model, filled = read_skeleton(path), set()
    with path.open("rb") as file:
        for tensor in model.graph.initializer:
            if tensor.data_location != tensor.EXTERNAL:
                continue
            entries = {entry.key: entry.value for entry in tensor.external_data}
            location, offset, size = entries["location"], int(entries["offset"]), int(entries["length"])
            if blob := holes.get((location, offset, size)):
                if not (link := path.with_name(blob.hash)).exists():
                    link.hardlink_to(job.store.checked_path(StoredFile((blob,))))
                filled.add((location, offset, size))
                tensor.ClearField("external_data")
                tensor.external_data.add(key="location", value=blob.hash)
            elif location == ITSELF:
                tensor.ClearField("external_data")
                tensor.ClearField("data_location")
                tensor.raw_data = os.pread(file.fileno(), size, offset)
    if filled == holes.keys():
        _speed_up_transposes(model)
        path.write_bytes(model.SerializeToString())
    return filled == holes.keys()


def _speed_up_transposes(model: onnx.ModelProto) -> None:
    """Cut the cost of the weights that a graph transposes in each run.

    If one is large, each product reads its weight untransposed. That changes the rounding of a single row,
    so a model of small weights keeps its Transpose nodes. Those move to the front: ONNX Runtime computes the
    earliest of a node's inputs last, and so makes each copy just before it is read.
    """
    graph = model.graph
    matrices = {tensor.name: tensor for tensor in graph.initializer if len(tensor.dims) == 2}
    weights = {name: tensor for name, tensor in matrices.items() if tensor.data_type == tensor.FLOAT}
    for node in graph.node:
        if (
            node.op_type == "Cast"
            and node.input[0] in matrices
            and attribute(node, "to") == onnx.TensorProto.FLOAT
        ):
            weights[node.output[0]] = matrices[node.input[0]]
    sizes = {name: math.prod(tensor.dims) for name, tensor in weights.items()}
    transposes = {
        node.output[0]: node.input[0]
        for node in graph.node
        if (node.op_type, node.domain) == ("Transpose", "")
        and node.input[0] in sizes
        and attribute(node, "perm", [1, 0]) == [1, 0]
    }
    if all(sizes[weight] < LARGE_WEIGHT for weight in transposes.values()):
        stored = {result for result, weight in transposes.items() if weight in matrices}
        graph.node.sort(key=lambda node: stored.isdisjoint(node.output))
        return
    for node in graph.node:
        if (node.op_type, node.domain) == ("MatMul", "") and node.input[1] in transposes:
            node.input[1] = transposes[node.input[1]]
            transpose_weight(model, node)
    unused = transposes.keys() - graph_reads(graph)
    keep(graph.node, lambda node: unused.isdisjoint(node.output))
