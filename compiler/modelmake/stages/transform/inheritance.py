"""Gives a graph the dimension ranges of the one whose place it takes, and its mark as a generator."""

from dataclasses import replace

import onnx

from modelmake.core.store.bundle import Bundle
from modelmake.core.worker.job import Job, Outputs
from modelmake.runtime.decoding import is_decoder
from modelmake.stage_args.dimensions import is_relation, names_of
from modelmake.stage_args.transform import InheritArgs
from modelmake.stages.onnx.generative import FIRST_TOKEN, LAST_TOKEN, TASK, WINDOW, is_generative
from modelmake.stages.onnx.parts import require_one_part
from modelmake.stages.onnx.protos import keep
from modelmake.stages.onnx.shapes import traced_names
from modelmake.stages.onnx.slots import Dimension, Graph
from modelmake.stages.transform.pairing import Signature, has_same_axes, paired


def run(job: Job, args: InheritArgs) -> Outputs:
    graph, source = Graph.load(job.store, args.graph), Graph.load(job.store, args.source)
    require_one_part(source.model, "its reference")
    if is_generative(source.model) and not is_generative(graph.model) and can_generate(graph.model):
        marks = {TASK, WINDOW, FIRST_TOKEN, LAST_TOKEN} - {entry.key for entry in graph.model.metadata_props}
        graph.model.metadata_props.extend(e for e in source.model.metadata_props if e.key in marks)
    saved = inherit(graph, source).save(job.store)
    return {"graph": Bundle(saved.files, {**args.graph.data, **saved.data})}


def inherit(graph: Graph, source: Graph, *, is_whole: bool = True) -> Graph:
    """`graph` with the ranges of `source`, where it has none of its own.

    One that `is_whole`, and not a part, is no longer checked as a generator if it cannot generate.
    """
    if is_whole and not can_generate(graph.model):
        keep(graph.model.metadata_props, lambda entry: entry.key != TASK)
    dimensions = _dimensions(graph.model, source)
    for name, own in graph.dimensions.items():
        known = dimensions.get(name, own)
        example = known.example if known.example is not None and own.allows(known.example) else None
        dimensions[name] = replace(own, example=example, edges=tuple(filter(own.allows, known.edges)))
    return Graph(graph.model, dimensions)


def can_generate(model: onnx.ModelProto, *, has_encoder: bool = False) -> bool:
    """Whether a graph is a decoder that gives logits for each token that it takes."""
    inputs, outputs = Signature.of(model)
    if not is_decoder(inputs, [spec.name for spec in outputs], has_encoder=has_encoder):
        return False
    shapes = {spec.name: spec.shape for spec in (*inputs, *outputs)}
    if (logits := shapes["logits"]) is None or (ids := shapes["input_ids"]) is None:
        return True
    return len(logits) == 3 and (not isinstance(logits[1], int) or logits[1:2] == ids[1:2])


def _dimensions(model: onnx.ModelProto, source: Graph) -> dict[str, Dimension]:
    """The source's dimensions that `model` still has: by the same name, or on the same axis of an input."""
    inputs = Signature.of(model).inputs
    found: dict[str, Dimension] = {}
    for new, old in paired(inputs, Signature.of(source.model).inputs).items():
        if has_same_axes(new, old):
            axes = zip(new.shape or (), new.dimension_names(), old.dimension_names(), strict=True)
            for size, name, was in axes:
                if not isinstance(size, int) and was in source.dimensions:
                    found.setdefault(name, source.dimensions[was])
    for spec in inputs:
        for size, text in zip(spec.shape or (), spec.dimension_names(), strict=True):
            names = names_of(text) if is_relation(size, traced_names(source.dimensions)) else [text]
            for name in names:
                if not isinstance(size, int) and name in source.dimensions:
                    found.setdefault(name, source.dimensions[name])
    return found
