"""Loads a model to measure, as `modelmake.load` would, with what is known of its inputs."""

import json
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from modelmake.core.base.errors import StageError
from modelmake.core.inputs.machine import fault_in
from modelmake.core.store.bundle import Bundle
from modelmake.core.worker.job import Job, Outputs
from modelmake.runtime import CannotRunHere, Model, load_model
from modelmake.runtime.decoding import ENCODER
from modelmake.runtime.errors import MachineFault
from modelmake.runtime.generation import folder_of
from modelmake.runtime.model import DescribedModel
from modelmake.runtime.tensors import Values
from modelmake.stage_args.measure import NOT_RUN, FileModel, MeasuredModel, ReferenceModel, StoredModel
from modelmake.stages.archive import unpack
from modelmake.stages.onnx.parts import split
from modelmake.stages.onnx.slots import Graph, dimensions_in
from modelmake.stages.verify.artifact import why_not_run
from modelmake.stages.verify.interface import Interface
from modelmake.stages.verify.onnx_graph import GraphAnalysis

_CONTEXT_KEYS = ("max_position_embeddings", "n_positions", "max_seq_len")


@dataclass(frozen=True)
class Loaded:
    """A model, and the inputs of its first part."""

    model: Model
    interface: Interface

    @cached_property
    def config(self) -> Mapping[str, Any]:
        """The config.json beside it, if it has one."""
        path = folder_of(self.model.path) / "config.json"
        try:
            return dict(json.loads(path.read_bytes())) if path.is_file() else {}
        except (ValueError, TypeError) as error:
            raise StageError(
                f"the config.json beside the model is no JSON object: {error}.\nCorrect it."
            ) from error

    @property
    def positions(self) -> int | None:
        """The most tokens that it was trained on, if its config says."""
        return next((value for value in map(self.config.get, _CONTEXT_KEYS) if isinstance(value, int)), None)

    @cached_property
    def context(self) -> int | None:
        """The most tokens that it takes in one call, if it says."""
        limits = [self.positions]
        for spec in self.interface.inputs:
            if spec.name == "input_ids" and spec.shape:
                size, known = spec.shape[-1], self.interface.dimensions.get(spec.dimension_names()[-1])
                limits.append(size if isinstance(size, int) else known.high if known else None)
        return min((limit for limit in limits if isinstance(limit, int)), default=None)


def figure(job: Job, measure: Callable[[], Bundle]) -> Outputs:
    """The outputs of a stage that measures. What cannot run here has a reason in place of a value."""
    try:
        return {"figure": measure()}
    except CannotRunHere as error:
        return {"figure": Bundle(data={NOT_RUN: why_not_run(job, error)})}


def load(job: Job, given: MeasuredModel, threads: int) -> Loaded:
    """Load a model, or raise `CannotRunHere`."""
    folder = Path(tempfile.mkdtemp(dir=job.scratch))
    if given.companions:
        job.store.extract(given.companions.files, folder)
    for file in given.beside:
        shutil.copyfile(file, folder / file.name)
    if isinstance(given, ReferenceModel):
        return described(_Called(job, given, folder, threads), given.signature.data)
    if isinstance(given, FileModel):
        model = load_model(_copied(job, given.path, folder), threads=threads)
        return described(model, {})
    assert isinstance(given, StoredModel)
    if given.gpu is not None and (fault := fault_in(given.gpu)):
        raise MachineFault(fault)
    if given.gpu == "":
        raise CannotRunHere("a TensorRT engine needs an NVIDIA GPU, and this machine has none")
    path = unpacked(job, given.files, folder)
    model = load_model(path, plugins=given.plugins, with_parts=True, threads=threads)
    return described(model, given.files.data, Graph.load(job.store, given.graph) if given.graph else None)


def described(model: Model, data: Mapping[str, Any], graph: Graph | None = None) -> Loaded:
    """A model with the ranges that its bundle's `data` gives, or all that its `graph` does."""
    if graph is None:
        first_part = next(iter(model.parts.values()))
        own = first_part.description if isinstance(first_part, DescribedModel) else {}
        return Loaded(model, Interface(model.inputs, dimensions_in(data) or dimensions_in(own)))
    first = Graph(next(iter(split(graph.model).values())), graph.dimensions)
    return Loaded(model, GraphAnalysis(first).interface())


def unpacked(job: Job, files: Bundle, folder: Path) -> Path:
    """Copy a target's files into `folder`, and return its model file."""
    job.store.extract(files.files, folder)
    return first_model(folder / next(iter(files.files)), files.data, folder)


def first_model(first: Path, data: Mapping[str, Any], folder: Path) -> Path:
    """A target's first file, or the first graph of the package in `folder`. An archive is unpacked there."""
    if data.get("archive"):
        unpack(first, data["archive"], folder)
    return folder / str(next(iter(data["parts"].values()))["file"]) if "client" in data else first


def _copied(job: Job, path: Path, folder: Path) -> Path:
    """Copy a model's files into `folder`."""
    files = list(path.iterdir()) if path.is_dir() else [path]
    if path.suffix.lower() == ".xml":
        files.append(job.sibling(path, path.with_suffix(".bin").name))
    for file in files:
        (shutil.copytree if file.is_dir() else shutil.copyfile)(file, folder / file.name)
    return folder if path.is_dir() else folder / path.name


class _Called(DescribedModel):
    """A source that a check calls, such as a PyTorch module, with the signature of its artifact."""

    def __init__(self, job: Job, args: ReferenceModel, folder: Path, threads: int) -> None:
        if ENCODER in args.signature.data.get("parts", ()):
            raise StageError(
                "the PyTorch form of an encoder-decoder cannot be measured.\n"
                "Give the gate a baseline, such as the folder that was last released."
            )
        if threads:
            os.environ["TF_NUM_INTRAOP_THREADS"] = str(threads)
        self._call = resolve_name(args.reference.loader)(job, args.reference)
        if threads and (torch := sys.modules.get("torch")):
            torch.set_num_threads(threads)
        super().__init__(folder / "source", args.signature.data)

    def run(self, feeds: Values) -> dict[str, Any]:
        return dict(self._call(feeds))
