"""The end of every rule that makes ONNX: link the graph with its weights, and verify the result."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from modelmake.core.action import Action, Memory, Output
from modelmake.core.goal import Level
from modelmake.rules import preload
from modelmake.rules.declaration import Options, Rule
from modelmake.rules.samples import samples_input
from modelmake.rules.target import Artifact, Data, OnnxModel, Weights


class ModelOptions(Options, total=False):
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


@dataclass(frozen=True)
class Reference:
    """What an artifact is compared with. In the worker, `loader(job, **args)` gives something to call."""

    loader: str
    """Below `modelmake.stages`, as for `Rule.action`."""
    args: Mapping[str, Any]
    preload: tuple[str, ...] = preload.ONNX


def model_reference(model: OnnxModel) -> Reference:
    """Compare with another ONNX model that has the same inputs and outputs."""
    return Reference("verify.reference:load_model", {"model": model.linked})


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
        "weights": [{"slots": table.slots, "tensors": table.tensors} for table in weights],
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
) -> Artifact:
    """Link and verify. `samples` and `metadata` are the inherited ones; the rule's own options win."""
    options = rule.options
    own = rule.expect("metadata", options.get("metadata"), Mapping, "a dict") or {}
    metadata = {**(metadata or {}), **{str(k): str(v) for k, v in rule.plain("metadata", own).items()}}
    external_data = rule.expect("external_data", options.get("external_data"), bool, "True or False")
    linked = link(rule, graph, weights, metadata=metadata, external_data=external_data, extras=extras)[
        "model"
    ]
    samples = samples_input(rule, "samples", options.get("samples")) or samples
    model = OnnxModel(graph, tuple(weights), linked, samples, metadata)
    return Artifact(linked, _checks(rule, model, reference), model)


def _checks(rule: Rule, model: OnnxModel, reference: Reference) -> dict[Level, Output]:
    options = rule.options
    if rule.expect("verify", options.get("verify"), bool, "True or False") is False:
        return {}
    subject = {"graph": model.graph, "model": model.linked, "samples": model.samples}
    comparison = {
        "loader": f"modelmake.stages.{reference.loader}",
        "reference": dict(reference.args),
        "atol": rule.expect("atol", options.get("atol"), (int, float), "a number"),
        "rtol": rule.expect("rtol", options.get("rtol"), (int, float), "a number"),
    }
    memory = Memory(500 << 20, per_input_byte=2.0)
    full = rule.action(
        "verify", "verify.full:run", subject | comparison, preload=reference.preload, memory=memory
    )
    quick = rule.action("verify", "verify.quick:run", subject, preload=preload.ONNX, memory=memory)
    return {"full": full["report"], "quick": quick["report"]}
