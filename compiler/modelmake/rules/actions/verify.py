"""Declares the actions that verify a model, at the levels "full" and "quick"."""

import math
from collections.abc import Mapping
from dataclasses import field
from typing import Any

from modelmake.core.base.frozen import frozen
from modelmake.core.graph.action import Memory, Output, optional_arg
from modelmake.core.settings.options import Level
from modelmake.rules.base import preload
from modelmake.rules.base.models import OnnxModel, TorchModel
from modelmake.rules.base.rule import Rule
from modelmake.stage_args.export import EagerReference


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


def eager_reference(model: TorchModel, boundaries: Output | None = None) -> Reference:
    """Compare with the PyTorch model itself. It takes no trace."""
    args = EagerReference(model=model.source, call=model.call, boundaries=optional_arg(boundaries))
    return Reference("export.reference:EagerModel", {"args": args}, model.preload)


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


def _tolerance(rule: Rule, keyword: str) -> float | None:
    value = rule.expect(keyword, rule.options.get(keyword), (int, float), "a number")
    if value is not None and not 0 <= value < math.inf:
        raise rule.error(f"{keyword} must be zero or more, not {value!r}.")
    return None if value is None else float(value)
