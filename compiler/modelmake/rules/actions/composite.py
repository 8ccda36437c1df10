"""Declares the actions that merge ONNX models into one."""

from collections.abc import Mapping, Sequence
from typing import Any

from modelmake.core.graph.action import Label
from modelmake.rules.actions.onnx_artifact import onnx_artifact
from modelmake.rules.actions.verify import Reference
from modelmake.rules.base import preload
from modelmake.rules.base.rule import Artifact, Rule, Source, Target
from modelmake.rules.inputs.onnx_source import onnx_source, source_label


def composite(
    rule: Rule, sources: Sequence[Source], keys: Sequence[str], args: Mapping[str, Any]
) -> Artifact:
    # A file that comes twice is imported once, however it is spelled, so both share their weights.
    identities = [source if isinstance(source, Target) else source_label(rule, source) for source in sources]
    distinct = {
        key: onnx_source(rule, source) for key, source in dict(zip(identities, sources, strict=True)).items()
    }
    parts = [distinct[identity] for identity in identities]
    weights = list(dict.fromkeys(table for part in parts for table in part.weights))
    inputs = {
        "parts": [part.graph for part in parts],
        "labels": [
            Label(key if keys.count(key) == 1 else f"{key}[{index}]") for index, key in enumerate(keys)
        ],
        "tables": [[weights.index(table) for table in part.weights] for part in parts],
    }
    merged = rule.action(rule.kind, "onnx.merge:run", {**inputs, **args}, preload=preload.ONNX)
    graph, wiring = merged["graph"], merged["wiring"]
    samples = None
    if any(part.samples for part in parts):
        inherited = {"graph": graph, "wiring": wiring, "samples": [part.samples for part in parts]}
        samples = rule.action("samples", "onnx.merge.samples:run", inherited, preload=preload.ONNX)["samples"]
    reference = Reference(
        "onnx.merge.reference:load", {"parts": [part.linked for part in parts], "wiring": wiring}
    )
    metadata = {key: value for part in parts for key, value in part.metadata.items()}
    return onnx_artifact(rule, graph, weights, reference, samples=samples, metadata=metadata)
