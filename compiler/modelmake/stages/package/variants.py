"""Reads the sources of a package, and makes sure that they are variants of one model."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations
from pathlib import PurePosixPath
from typing import Any

import onnx

from modelmake.core.base.errors import StageError
from modelmake.core.store.bundle import StoredFile
from modelmake.core.worker.job import Job
from modelmake.runtime import TensorSpec
from modelmake.stage_args.package import OnnxPackageSource, PackageArgs, PackageSource
from modelmake.stages.onnx.link import add_metadata, linked_files
from modelmake.stages.onnx.parts import files_of, split
from modelmake.stages.onnx.slots import Dimension, Graph, dimensions_in, signature
from modelmake.stages.package.companions import CONFIG, Companions
from modelmake.stages.package.precision import SUFFIXES, precision_of

_ENGINE_PRECISIONS = {"fp32": "fp32", "tf32": "fp32", "fp16": "fp16", "quantized": "q8"}
_ENGINE_FILES = {"tensorrt": (".engine",), "openvino": (".xml", ".bin")}
# They say how a config was saved, and not what the model is.
_PROVENANCE = ("_name_or_path", "transformers_version", "transformers.js_config", "dtype", "torch_dtype")


@dataclass(frozen=True)
class Part:
    """One graph of a variant."""

    signature: dict[str, Any]
    """Its `inputs` and `outputs`, as a manifest has them."""
    files: Callable[[str, str], dict[str, StoredFile]]
    """Gives its files, once, from a name for the graph and one for the weights, which it may not need."""
    model: onnx.ModelProto | None = None
    """Its slot graph, which may be edited until `files` is called. An engine has none."""

    @property
    def inputs(self) -> dict[str, TensorSpec]:
        return {entry["name"]: TensorSpec.described(entry) for entry in self.signature["inputs"]}

    @property
    def outputs(self) -> dict[str, TensorSpec]:
        return {entry["name"]: TensorSpec.described(entry) for entry in self.signature["outputs"]}


@dataclass(frozen=True)
class Variant:
    """A model in one precision."""

    label: str
    precision: str
    parts: Mapping[str, Part]
    dimensions: Mapping[str, Dimension]
    companions: Companions
    backend: str | None = None
    """The backend of an engine."""
    builder: str = ""

    @property
    def suffix(self) -> str:
        return SUFFIXES[self.precision]


def read_variants(job: Job, args: PackageArgs) -> list[Variant]:
    variants = [
        _onnx(job, source, args.external_data)
        if isinstance(source, OnnxPackageSource)
        else _engine(job, source)
        for source in args.sources
    ]
    for (one, one_source), (other, other_source) in combinations(zip(variants, args.sources, strict=True), 2):
        if difference := _difference(one, other) or _other_weights(one_source, other_source):
            raise StageError(
                f'"{one.label}" and "{other.label}" are not variants of one model: {difference}.\n'
                "Give each a package of its own."
            )
        if one.precision == other.precision:
            suffix = f'the suffix "{one.suffix}"' if one.suffix else "no suffix"
            raise StageError(
                f'"{one.label}" and "{other.label}" are both {one.precision}, so both would have {suffix}.\n'
                "Leave one out, or give it a package of its own."
            )
    # A variant that was made elsewhere comes without a config or a tokenizer.
    shared = {name: file for variant in variants for name, file in variant.companions.files.items()}
    for variant in variants:
        variant.companions.files = shared | variant.companions.files
    return variants


def _onnx(job: Job, source: OnnxPackageSource, external_data: bool | None) -> Variant:
    graph = Graph.load(job.store, source.graph)
    add_metadata(graph.model, source.metadata)
    precision, models = precision_of(graph.model), split(graph.model)
    # A link may have put other files beside the model. An imported one has only its own, under any name.
    own = set(source.linked.files)
    if "parts" in source.linked.data:
        own &= {f"{part}.onnx{ending}" for part in models for ending in ("", ".data")}
    if external_data is None and len(own) > len(models):
        external_data = True
    parts = {
        name: Part(
            signature(model),
            partial(linked_files, job.store, model, source.weights, external_data=external_data),
            model,
        )
        for name, model in models.items()
    }
    return Variant(source.label, precision, parts, graph.dimensions, _companions(job, source, own))


def _engine(job: Job, source: PackageSource) -> Variant:
    data, first = source.files.data, PurePosixPath(next(iter(source.files.files)))
    if data.get("backend") not in _ENGINE_FILES:
        what = "a package" if "client" in data else f"a {first.suffix} file"
        raise StageError(
            f'"{source.label}" is {what}, and Triton takes ONNX, TensorRT or OpenVINO.\n'
            "Start from its source."
        )
    parts, own = {}, set()
    dimensions: dict[str, Dimension] = {}
    for part in data.get("parts", [first.stem]):
        bundle = files_of(source.files, part)
        names = [part + ending for ending in _ENGINE_FILES[data["backend"]]]
        own.update(names)
        dimensions |= dimensions_in(bundle.data)
        described = {side: bundle.data[side] for side in ("inputs", "outputs")}
        parts[part] = Part(described, partial(_renamed, [bundle.files[name] for name in names]))
    return Variant(
        source.label,
        _ENGINE_PRECISIONS[data["precision"]],
        parts,
        dimensions,
        _companions(job, source, own),
        backend=data["backend"],
        builder=data.get("builder", ""),
    )


def _renamed(files: Sequence[StoredFile], *names: str) -> dict[str, StoredFile]:
    return dict(zip(names, files, strict=False))


def _companions(job: Job, source: PackageSource, own: set[str]) -> Companions:
    files = {name: file for name, file in source.files.files.items() if name not in own}
    return Companions(job, source.label, files)


def _difference(one: Variant, other: Variant) -> str | None:
    if list(one.parts) != list(other.parts):
        return f"one has the graphs {', '.join(one.parts)}, and the other {', '.join(other.parts)}"
    for ours, theirs in zip(one.parts.values(), other.parts.values(), strict=True):
        for side, a, b in (("input", ours.inputs, theirs.inputs), ("output", ours.outputs, theirs.outputs)):
            if lone := sorted(a.keys() ^ b.keys()):
                return f'only one has the {side} "{lone[0]}"'
            for name in a:
                sizes = list(zip(a[name].shape or (), b[name].shape or (), strict=False))
                if any(isinstance(x, int) and isinstance(y, int) and x != y for x, y in sizes):
                    return f'the {side} "{name}" is {a[name]} in one, and {b[name]} in the other'
    for name in sorted(one.companions.files.keys() & other.companions.files.keys()):
        if name == CONFIG:
            a_config, b_config = one.companions.parsed(name), other.companions.parsed(name)
            keys = sorted((a_config.keys() | b_config.keys()).difference(_PROVENANCE))
            if changed := [key for key in keys if a_config.get(key) != b_config.get(key)]:
                return f'"{changed[0]}" differs in their {CONFIG}'
        elif one.companions.files[name] != other.companions.files[name]:
            return f"their {name} differs"
    return None


def _other_weights(one: PackageSource, other: PackageSource) -> str | None:
    ours, theirs = ({file for c in s.checkpoints for file in c.files.values()} for s in (one, other))
    return "they were made from different weights" if ours and theirs and ours != theirs else None
