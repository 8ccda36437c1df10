"""The last actions of every rule that makes ONNX: link the graph with its weights, and verify it."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from modelmake.core.graph.action import Output
from modelmake.rules.actions.companions import with_companions
from modelmake.rules.actions.link import link, narrow_link
from modelmake.rules.actions.verify import QualityGate, ReferenceInput, checks
from modelmake.rules.base.models import Inherited, OnnxModel, Weights
from modelmake.rules.base.rule import Artifact, Rule
from modelmake.rules.inputs.libraries import library_locations
from modelmake.rules.inputs.samples import own_samples
from modelmake.stage_args.verify import FullCheckArgs, ModelUnderTest, OnnxUnderTest

_NOTHING = Inherited()


def onnx_artifact(
    rule: Rule,
    graph: Output,
    weights: Sequence[Weights],
    reference: ReferenceInput,
    *,
    inherited: Inherited = _NOTHING,
    extras: Output | None = None,
    described: Output | None = None,
    gate: QualityGate | None = None,
    under_test: Callable[[Output], ModelUnderTest] | None = None,
    full_check: type[FullCheckArgs] = FullCheckArgs,
    may_be_narrow: bool = False,
) -> Artifact:
    """Declare the actions that link and verify a model.

    Args:
        inherited: What the source hands on. The rule's `samples` replace its own, and `metadata` adds to it.
        described: More entries for the manifest.
        under_test: Describes the linked model to the checks, if it is more than a plain ONNX model.
        full_check: The arguments of the "full" stage, for a model that has a stage of its own.
        may_be_narrow: Its checkpoint may be large and in 16 bits. A quick check then runs on that, so that
            new weights reach a quantized model without being written in 32.
    """
    samples, metadata = inherited.samples, {**inherited.metadata, **_metadata(rule)}
    external_data = rule.expect("external_data", rule.options.get("external_data"), bool, "True or False")
    linked = link(
        rule,
        graph,
        weights,
        metadata=metadata,
        external_data=external_data,
        extras=extras,
        described=described,
    )
    own = own_samples(rule, graph)
    # Calibration data is real data too, so an engine of a quantized model is checked on it.
    real = own or samples or (gate.calibration if gate else None)
    model = OnnxModel(graph, tuple(weights), linked, replace(inherited, samples=real, metadata=metadata))
    artifact = under_test(linked) if under_test else OnnxUnderTest(model=linked.arg, graph=graph.arg)
    files = with_companions(rule, linked, inherited.companions)
    run_once = artifact.replace(model=narrow_link(rule, linked).arg) if may_be_narrow else None
    reports = checks(
        rule,
        artifact,
        reference,
        samples=own or samples,
        inherited=not own,
        gate=gate,
        full_check=full_check,
        run_once=run_once,
    )
    plugins = library_locations(rule, inherited.libraries)
    return Artifact(files, reports, model, is_model=True, plugins=plugins)


def _metadata(rule: Rule) -> dict[str, str]:
    """The keyword `metadata` as text, which is all that ONNX holds. A list or a dict becomes JSON."""
    entries = rule.expect("metadata", rule.options.get("metadata"), Mapping, "a dict") or {}
    return {
        str(key): json.dumps(value, default=str) if isinstance(value, dict | list | tuple) else str(value)
        for key, value in rule.plain("metadata", entries).items()
    }
