"""The end of every rule that makes ONNX: link the graph with its weights, and verify the result."""

import json
from collections.abc import Mapping, Sequence

from modelmake.core.graph.action import Output
from modelmake.rules.actions.link import link
from modelmake.rules.actions.verify import Checker, QualityGate, Reference, checks
from modelmake.rules.base.models import OnnxModel, Weights
from modelmake.rules.base.rule import Artifact, Rule
from modelmake.rules.inputs.samples import samples_input


def onnx_artifact(
    rule: Rule,
    graph: Output,
    weights: Sequence[Weights],
    reference: Reference,
    *,
    samples: Output | None = None,
    metadata: Mapping[str, str] | None = None,
    extras: Output | None = None,
    gate: QualityGate | None = None,
    checker: Checker | None = None,
) -> Artifact:
    """Link and verify. `samples` and `metadata` are the inherited ones; the rule's own options win."""
    options = rule.options
    metadata = {**(metadata or {}), **_metadata(rule)}
    external_data = rule.expect("external_data", options.get("external_data"), bool, "True or False")
    linking = link(rule, graph, weights, metadata=metadata, external_data=external_data, extras=extras)
    own_samples = samples_input(rule, "samples", options.get("samples"))
    # Calibration data is real data too, so an engine of a quantized model is checked on it.
    real = own_samples or samples or (gate.calibration if gate else None)
    model = OnnxModel(graph, tuple(weights), linking["model"], real, metadata)
    subject = {
        "graph": graph,
        "model": model.linked,
        "samples": own_samples or samples,
        "inherited": not own_samples,
    }
    reports = checks(rule, subject, reference, gate, checker or Checker())
    return Artifact(model.linked, reports, model, is_model=True)


def _metadata(rule: Rule) -> dict[str, str]:
    """ONNX holds only text, so a list or a dict is written as JSON."""
    entries = rule.expect("metadata", rule.options.get("metadata"), Mapping, "a dict") or {}
    return {
        str(key): json.dumps(value, default=str) if isinstance(value, dict | list | tuple) else str(value)
        for key, value in rule.plain("metadata", entries).items()
    }
