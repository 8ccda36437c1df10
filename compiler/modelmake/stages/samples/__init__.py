"""Reads samples into the store, and back out, one at a time.

The bundle's files are "<index>/<input name>", each a .npy file, and `data["names"]` labels each sample.
"""

import io
from collections.abc import Iterable, Iterator

import numpy as np

from modelmake.core.store.blobs import Store
from modelmake.core.store.bundle import Bundle, StoredFile
from modelmake.core.worker.job import Job, Outputs
from modelmake.stage_args.samples import Reading, SamplesArgs
from modelmake.stages.samples.arrays import Sample

__all__ = ["Sample", "bundled", "run", "stored_samples"]


def run(job: Job, args: SamplesArgs) -> Outputs:
    # Imported here, since every check imports this module for `stored_samples`.
    from modelmake.stages.samples.reading import read_samples

    return {"samples": bundled(job.store, read_samples(job, args.sources, args.reading or Reading()))}


def bundled(store: Store, samples: Iterable[Sample]) -> Bundle:
    files: dict[str, StoredFile] = {}
    names: list[str] = []
    for name, arrays in samples:
        for key, array in sorted(arrays.items()):
            encoded = io.BytesIO()
            np.save(encoded, np.asarray(array, order="C"), allow_pickle=False)
            files[f"{len(names)}/{key}"] = store.put(encoded.getbuffer())
        names.append(name)
    return Bundle(files, {"names": names})


def stored_samples(store: Store, samples: Bundle) -> Iterator[Sample]:
    """Each sample's label and arrays. Only one is in memory at a time."""
    members: dict[int, dict[str, StoredFile]] = {}
    for path, file in samples.files.items():
        index, _, name = path.partition("/")
        members.setdefault(int(index), {})[name] = file
    for position, files in sorted(members.items()):
        arrays = {name: np.load(io.BytesIO(store.read(file))) for name, file in files.items()}
        yield samples.data["names"][position], arrays
