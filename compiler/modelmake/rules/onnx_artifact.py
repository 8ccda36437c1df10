"""The end of every rule that makes ONNX: link the graph with its weights, and verify the result."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import field
from typing import Any

from modelmake.core.base.frozen import frozen
from modelmake.core.graph.action import Action, Memory, Output
from modelmake.core.settings.options import Level
from modelmake.rules import preload
from modelmake.rules.declaration import Rule, RuleOptions
from modelmake.rules.samples import samples_input
from modelmake.rules.target import Artifact, Data, OnnxModel, TorchModel, Weights


class ModelOptions(RuleOptions, total=False):
    """The keywords of every rule that makes a model."""

    samples: Data | Sequence[Data] | None
    """Real inputs to verify with: `.npz` files, or "file.py:fn", which yields dicts of arrays."""
    atol: float | None
    """The absolute tolerance. By default it follows each output's dtype and scale."""
    rtol: float | None
    """The relative tolerance."""
    verify: bool
    """False publishes the model unchecked."""


class OnnxOptions(ModelOptions, total=False):
    """The keywords of every rule that makes ONNX."""

    metadata: Mapping[str, object] | None
    """Entries for the model's `metadata_props`."""
    external_data: bool | None
    """Put the weights in `model.onnx.data`. By default that is done from 1 GiB up."""


@frozen
class Reference:
    """What an artifact is compared with. In the worker, `loader(job, **args)` gives something to call."""

    loader: str
    """Below `modelmake.stages`, as for `Rule.action`."""
    args: Mapping[str, Any]
    preload: tuple[str, ...] = preload.ONNX


@frozen
class QualityGate:
    """What a quantized model is held to, in place of tolerances."""

    limits: Mapping[str, Any]
    """As `checked_limits` gives them."""
    calibration: Output | None
    """Stands in when there are no samples."""


@frozen
class Checker:
    """The stages of the two levels, for a model that ONNX Runtime alone may be unable to run."""

    full: str = "verify.full:run"
    quick: str = "verify.quick:run"
    args: Mapping[str, Any] = field(default_factory=dict)
    """What both take besides the usual arguments."""


def model_reference(model: OnnxModel) -> Reference:
    """Compare with another ONNX model that has the same inputs and outputs."""
    return Reference("verify.reference:ModelReference", {"model": model.linked})


def eager_reference(model: TorchModel) -> Reference:
    """Compare with the PyTorch model itself. It takes no trace."""
    return Reference("export.reference:EagerModel", {"model": model.args, "call": model.call}, model.preload)


def link(
    rule: Rule,
    graph: Output,
    weights: Sequence[Weights],
    *,
    metadata: Mapping[str, str] | None = None,
    external_data: bool | None = None,
    extras: Output | None = None,
) -> Action:
    """Declare the action whose output "model" is the model's files, followed by those of `extras`."""
    args = {
        "graph": graph,
        "weights": [table.as_input() for table in weights],
        "metadata": dict(sorted((metadata or {}).items())),
        "external_data": external_data,
        "extras": extras,
    }
    return rule.action("link", "onnx.link:run", args, preload=preload.ONNX)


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


def _tolerance(rule: Rule, keyword: str) -> float | None:
    value = rule.expect(keyword, rule.options.get(keyword), (int, float), "a number")
    if value is not None and not 0 <= value < math.inf:
        raise rule.error(f"{keyword} must be zero or more, not {value!r}.")
    return None if value is None else float(value)


def checks(
    rule: Rule, subject: dict[str, Any], reference: Reference, gate: QualityGate | None, checker: Checker
) -> dict[Level, Output]:
    """`subject` has the arguments that the stages of both levels take."""
    comparison = {
        "loader": f"modelmake.stages.{reference.loader}",
        "reference": dict(reference.args),
        "atol": _tolerance(rule, "atol"),
        "rtol": _tolerance(rule, "rtol"),
        "limits": None if gate is None else dict(gate.limits),
    }
    if not rule.flag("verify", rule.options.get("verify"), default=True):
        return {}
    subject = {**subject, **checker.args}
    if gate and gate.calibration:
        subject["calibration"] = gate.calibration
    memory = Memory(500 << 20, per_input_byte=2.0)
    full = rule.action("verify", checker.full, subject | comparison, preload=reference.preload, memory=memory)
    quick = rule.action("verify", checker.quick, subject, preload=preload.ONNX, memory=memory)
    return {"full": full["report"], "quick": quick["report"]}
