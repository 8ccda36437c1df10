"""Gives a composite the samples of the parts whose inputs it exposes."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from modelmake.core.store.blobs import Store
from modelmake.core.store.bundle import Bundle, StoredFile
from modelmake.core.worker.job import Job, Outputs
from modelmake.stage_args.dimensions import Relations
from modelmake.stage_args.merge import MergeSamplesArgs
from modelmake.stages.merge.wiring import Wiring
from modelmake.stages.onnx.shapes import traced_names
from modelmake.stages.onnx.slots import Graph, signature


class _Sample(NamedTuple):
    label: str
    files: dict[str, StoredFile]


def run(job: Job, args: MergeSamplesArgs) -> Outputs:
    """The n-th samples of the parts become one, where their inputs and their sizes allow it."""
    wires = Wiring.decode(args.wiring.data)
    graph = Graph.load(job.store, args.graph)
    shapes = {value["name"]: value["shape"] for value in signature(graph.model)["inputs"]}
    relations = Relations(shapes, traced_names(graph.dimensions))
    rows: dict[int, list[_Sample]] = {}
    for part, bundle in enumerate(args.samples):
        if bundle is None:
            continue
        origins = {name: wires.origin(source) for name, source in wires.feeds[part].items()}
        exposed = {
            name: origin for name, origin in origins.items() if isinstance(origin, str) and origin in shapes
        }
        for index, label in enumerate(bundle.data["names"]):
            files = {
                new: bundle.files[key]
                for old, new in exposed.items()
                if (key := f"{index}/{old}") in bundle.files
            }
            if files:
                _add(job.store, rows.setdefault(index, []), _Sample(label, files), shapes, relations)
    joined = [sample for _, row in sorted(rows.items()) for sample in row]
    files = {
        f"{index}/{name}": file for index, sample in enumerate(joined) for name, file in sample.files.items()
    }
    return {"samples": Bundle(files, {"names": [sample.label for sample in joined]})}


def _add(
    store: Store, row: list[_Sample], new: _Sample, shapes: Mapping[str, Any], relations: Relations
) -> None:
    for index, old in enumerate(row):
        files = old.files | new.files
        if files == new.files | old.files and _sizes_agree(store, files, shapes, relations):
            row[index] = _Sample(old.label if files == old.files else f"{old.label} with {new.label}", files)
            return
    row.append(new)


def _sizes_agree(
    store: Store, files: Mapping[str, StoredFile], shapes: Mapping[str, Any], relations: Relations
) -> bool:
    sizes: dict[str, int] = {}
    given = {name: np.load(store.checked_path(file), mmap_mode="r").shape for name, file in files.items()}
    for name, shape in given.items():
        for dimension, size in zip(shapes[name] or (), shape, strict=False):
            if isinstance(dimension, str) and sizes.setdefault(dimension, size) != size:
                return False
    return relations.fault(given) is None
