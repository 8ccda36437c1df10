"""Turns any kind of data into samples: finds its items, chooses some, and makes the model's arrays."""

import pickle
import random
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

from modelmake.core.base.errors import StageError
from modelmake.core.worker.job import Job
from modelmake.runtime.decoding import is_cache, is_decoder
from modelmake.runtime.tensors import TensorSpec
from modelmake.stage_args.samples import Reading, SampleSource
from modelmake.stages.onnx.parts import split
from modelmake.stages.onnx.slots import Graph, signature
from modelmake.stages.samples.arrays import Sample
from modelmake.stages.samples.fitting import Fitter
from modelmake.stages.samples.preprocess import Preprocessor, takes_texts
from modelmake.stages.samples.row import Item, Row
from modelmake.stages.samples.selection import Selection
from modelmake.stages.samples.sources import Sources


def read_samples(job: Job, sources: Sequence[SampleSource], reading: Reading) -> Iterator[Sample]:
    described: Mapping[str, Any] = reading.interface.data if reading.interface else {}
    if reading.graph:
        described = signature(next(iter(split(Graph.load(job.store, reading.graph).model).values())))
    inputs = [TensorSpec.described(entry) for entry in described.get("inputs", ())]
    outputs = [entry["name"] for entry in described.get("outputs", ())]
    if reading.graph and is_decoder(inputs, outputs) and any(is_cache(spec.name) for spec in inputs):
        # A text is only the prompt. The positions and the cache follow from it as the decoder runs.
        inputs = [spec for spec in inputs if spec.name in ("input_ids", "attention_mask")]
    selection = Selection(reading.split, reading.config)
    found = Sources(job, selection, takes_rows=bool(described), takes_texts=takes_texts(inputs))
    items = found.items(sources)
    if reading.count is not None:
        items = _chosen(items, reading.count, job.scratch)
    preprocessor = preprocessor_for(job, reading, inputs, outputs)
    fitter = Fitter(inputs, described.get("declared", {}), described.get("channels_last", ()))
    for are_rows, group in groupby(items, lambda item: isinstance(item, Row)):
        run: Any = group
        yield from preprocessor.samples(run) if are_rows else fitter.samples(map(_filled, run))


def preprocessor_for(
    job: Job, reading: Reading, inputs: Sequence[TensorSpec], outputs: Sequence[str]
) -> Preprocessor:
    # A part in front of the model does its own scaling, and the model's processor would scale twice.
    is_exposed = any(spec.name.endswith(("pixel_values", "input_ids")) for spec in inputs)
    files = reading.preprocessor if is_exposed or not reading.is_composite else None
    return Preprocessor(job, inputs, outputs, files, reading.keys)


def _filled(sample: Sample) -> Sample:
    if not sample[1]:
        raise StageError(f"{sample[0]} holds no arrays. A sample has one for each input, under its name.")
    return sample


def _chosen(items: Iterable[Item], count: int, folder: Path) -> Iterator[Item]:
    """Draw `count` items uniformly at random, and yield them in their order. They wait on disk."""
    # Of Python's draws, only `random()` is promised to stay the same from version to version.
    draw, positions = random.Random(0).random, {}
    for position, item in enumerate(items):
        slot = position if position < count else int(draw() * (position + 1))
        if slot < count:
            positions[slot] = position
            (folder / f"chosen-{slot}").write_bytes(pickle.dumps(item))
    for slot in sorted(positions, key=positions.__getitem__):
        yield pickle.loads((folder / f"chosen-{slot}").read_bytes())
