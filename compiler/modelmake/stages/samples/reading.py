"""From any kind of data to samples: find its items, choose some, and make them the model's arrays."""

import pickle
import random
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from typing import Any

from modelmake.core.base.errors import StageError
from modelmake.core.store.bundle import Bundle
from modelmake.core.worker.job import Job
from modelmake.runtime.model import TensorSpec
from modelmake.stages.onnx.slots import Graph, signature
from modelmake.stages.samples.arrays import Sample
from modelmake.stages.samples.fitting import Fitter
from modelmake.stages.samples.preprocess import Preprocessor, takes_texts
from modelmake.stages.samples.row import Item, Row
from modelmake.stages.samples.sources import Sources


@dataclass(frozen=True)
class Reading:
    """With a `graph` or an `interface`, which say what the model takes, texts and images can be read too."""

    graph: Bundle | None = None
    interface: Bundle | None = None
    preprocessor: Bundle | Path | None = None
    is_composite: bool = False
    """The preprocessor is that of one part, which other parts may come before."""
    keys: Mapping[str, str] = field(default_factory=dict)
    count: int | None = None
    split: str | None = None
    config: str | None = None

    def samples(self, job: Job, sources: Sequence[Mapping[str, Any]]) -> Iterator[Sample]:
        described: Mapping[str, Any] = self.interface.data if self.interface else {}
        if self.graph:
            described = signature(Graph.load(job.store, self.graph).model)
        inputs = [TensorSpec.described(entry) for entry in described.get("inputs", ())]
        found = Sources(job, self.split, self.config, bool(described), takes_texts(inputs))
        items: Iterable[Item] = (item for source in sources for item in found.items(source))
        if self.count is not None:
            items = _chosen(items, self.count, job.scratch)
        outputs = [entry["name"] for entry in described.get("outputs", ())]
        # A part in front of the model does its own scaling, and the model's processor would scale twice.
        is_exposed = any(spec.name.endswith(("pixel_values", "input_ids")) for spec in inputs)
        files = self.preprocessor if is_exposed or not self.is_composite else None
        preprocessor = Preprocessor(job, inputs, outputs, files, self.keys)
        fitter = Fitter(inputs, described.get("declared", {}), described.get("channels_last", ()))
        for are_rows, group in groupby(items, lambda item: isinstance(item, Row)):
            run: Any = group
            yield from preprocessor.samples(run) if are_rows else fitter.samples(map(_filled, run))


def _filled(sample: Sample) -> Sample:
    if not sample[1]:
        raise StageError(f"{sample[0]} holds no arrays. A sample has one for each input, under its name.")
    return sample


def _chosen(items: Iterable[Item], count: int, folder: Path) -> Iterator[Item]:
    """`count` items, each as likely as any other, in their own order. They wait on disk, not in memory."""
    # Of Python's draws, only `random()` is promised to stay the same from version to version.
    draw, positions = random.Random(0).random, {}
    for position, item in enumerate(items):
        slot = position if position < count else int(draw() * (position + 1))
        if slot < count:
            positions[slot] = position
            (folder / f"chosen-{slot}").write_bytes(pickle.dumps(item))
    for slot in sorted(positions, key=positions.__getitem__):
        yield pickle.loads((folder / f"chosen-{slot}").read_bytes())
