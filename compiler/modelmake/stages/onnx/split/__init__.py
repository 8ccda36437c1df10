"""Takes an ONNX file apart, into a slot graph and the values of its slots."""

from functools import partial
from pathlib import Path

from modelmake.core.store.blobs import Store
from modelmake.core.store.bundle import Bundle
from modelmake.core.worker.job import Job, Outputs
from modelmake.stage_args.onnx import MODEL_FILE, ImportArgs
from modelmake.stages.file_checks.sha256 import check_sha256
from modelmake.stages.onnx.slots import CONSTANT_NODES, Graph, Slot, signature
from modelmake.stages.onnx.split.hoist import hoist_weights
from modelmake.stages.onnx.split.order import sort_nodes
from modelmake.stages.onnx.split.reader import OnnxFile
from modelmake.stages.onnx.split.structure import Structure


def run(job: Job, args: ImportArgs) -> Outputs:
    """Besides "graph" and "slots", give the files as they are, as "original", to verify against."""
    file = OnnxFile(job.store, args.path, args.label, partial(job.sibling, args.path))
    if args.sha256:
        check_sha256(args.path, args.label, args.sha256)
    original = Bundle(file.files(MODEL_FILE), signature(file.model))
    graph, slots, from_nodes = _split(file)
    saved = graph.save(job.store)
    if from_nodes:
        saved = Bundle(saved.files, {**saved.data, CONSTANT_NODES: from_nodes})
    return {"graph": saved, "slots": slots, "original": original}


def split(store: Store, path: Path) -> tuple[Graph, Bundle]:
    """The slot graph of the model at `path`, and its one table of slots."""
    return _split(OnnxFile(store, path, path.name))[:2]


def _split(file: OnnxFile) -> tuple[Graph, Bundle, list[str]]:
    sort_nodes(file.model.graph, file.label)
    weights, from_nodes = hoist_weights(file.model, Structure(file.model))
    values = {tensor.name: file.take(tensor) for tensor in weights}
    file.embed_the_rest()
    for tensor in weights:
        tensor.data_location = tensor.EXTERNAL
        tensor.external_data.add(key="location", value=Slot(0, tensor.name).location)
    return Graph(file.model), Bundle(values), from_nodes
