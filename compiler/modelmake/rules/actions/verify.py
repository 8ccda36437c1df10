"""Declares the actions that verify a model, at the levels "full" and "quick"."""

import math
from collections.abc import Sequence
from pathlib import Path

from modelmake.core.base.frozen import frozen
from modelmake.core.graph.action import Memory, Output, optional_arg
from modelmake.core.settings.options import Level
from modelmake.rules.base import preload
from modelmake.rules.base.models import CalledSource, OnnxModel, TorchModel
from modelmake.rules.base.rule import Rule
from modelmake.stage_args.export import EagerReference
from modelmake.stage_args.measure import ReferenceModel
from modelmake.stage_args.verify import (
    FullCheckArgs,
    ModelUnderTest,
    OnnxReference,
    QualityLimits,
    QuickCheckArgs,
    Reference,
)

_MEMORY = Memory(500 << 20, per_input_byte=2.0)


@frozen
class ReferenceInput:
    """The source that an artifact is compared with, and the modules to import ahead of running it."""

    arg: Reference
    preload: tuple[str, ...] = preload.ONNX


@frozen
class QualityGate:
    """The limits that a quantized model must meet, in place of tolerances."""

    limits: QualityLimits
    calibration: Output | None
    """The data to check it on if there are no samples."""


def model_reference(model: OnnxModel, libraries: Sequence[Path] = ()) -> ReferenceInput:
    """Compare with another ONNX model that has the same inputs and outputs."""
    return ReferenceInput(OnnxReference(model=model.linked.arg, libraries=libraries))


def eager_reference(model: TorchModel, boundaries: Output | None = None) -> ReferenceInput:
    """Compare with the PyTorch model itself. With a trace's `boundaries`, a mismatch names its module."""
    source, modules = model.source, model.preload
    if source.adapter:
        source = source.replace(adapter=source.adapter.replace(is_merged=False))
        modules += ("modelmake.stages.torch.adapter.peft_model",)
    reference = EagerReference(model=source, call=model.call, boundaries=optional_arg(boundaries))
    return ReferenceInput(reference, modules)


def checks(
    rule: Rule,
    artifact: ModelUnderTest,
    reference: ReferenceInput,
    *,
    samples: Output | None,
    inherited: bool,
    gate: QualityGate | None = None,
    full_check: type[FullCheckArgs] = FullCheckArgs,
    run_once: ModelUnderTest | None = None,
) -> dict[Level, Output]:
    """Declare the check of each level, and return their reports. With `verify=False` there are none.

    Args:
        inherited: The samples come from a source target, and not from the rule's own keyword.
        full_check: The arguments of the "full" stage, for a format that has a stage of its own.
        run_once: What the "quick" stage runs in place of `artifact`.
    """
    full = full_check_args(
        rule, artifact, reference, samples=samples, inherited=inherited, gate=gate, kind=full_check
    )
    called = ReferenceModel(reference=reference.arg, signature=getattr(artifact, "interface", artifact.model))
    rule.reference = rule.reference or CalledSource(called, reference.preload)
    if not rule.is_verified:
        return {}
    quick = QuickCheckArgs(
        artifact=run_once or artifact, samples=full.samples, inherited=inherited, calibration=full.calibration
    )
    return {
        "full": rule.action("verify", full, preload=reference.preload, memory=_MEMORY)["report"],
        "quick": rule.action("verify", quick, preload=preload.ONNX, memory=_MEMORY)["report"],
    }


def full_check_args(
    rule: Rule,
    artifact: ModelUnderTest,
    reference: ReferenceInput,
    *,
    samples: Output | None,
    inherited: bool,
    gate: QualityGate | None,
    kind: type[FullCheckArgs] = FullCheckArgs,
) -> FullCheckArgs:
    """The arguments of the "full" check, with the rule's tolerances."""
    return kind(
        artifact=artifact,
        samples=optional_arg(samples),
        inherited=inherited,
        calibration=optional_arg(gate.calibration) if gate else None,
        reference=reference.arg,
        atol=_tolerance(rule, "atol"),
        rtol=_tolerance(rule, "rtol"),
        limits=gate.limits if gate else None,
    )


def _tolerance(rule: Rule, keyword: str) -> float | None:
    value = rule.expect(keyword, rule.options.get(keyword), (int, float), "a number")
    if value is not None and not 0 <= value < math.inf:
        raise rule.error(f"{keyword} must be zero or more, not {value!r}.")
    return None if value is None else float(value)
