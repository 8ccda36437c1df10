"""What a build did: the typed form of the `--json` document."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, TypeAlias

from modelmake.core.base.paths import workspace_path
from modelmake.core.graph.gate import Verdict

SCHEMA = 1

ActionStatus: TypeAlias = Literal["ran", "cached", "failed", "pending"]
TargetStatus: TypeAlias = Literal["fresh", "restored", "built", "failed", "skipped", "stale"]


@dataclass(frozen=True)
class ActionResult:
    """What became of one action."""

    kind: str
    status: ActionStatus
    """Only a dry run gives "pending"."""
    reason: str | None = None
    seconds: float = 0.0


@dataclass(frozen=True, slots=True)
class TargetResult:
    """What became of one target."""

    name: str
    status: TargetStatus
    """Only a dry run gives "stale"."""
    path: Path | None = None
    """The model file, or the folder of a target that is not a model. None if it was not written."""
    error: str | None = None
    actions: tuple[ActionResult, ...] = ()
    reason: str | None = None
    size: int | None = None
    verification: Mapping[str, Any] | None = None
    """The report of its check, as in the manifest."""
    traceback: str | None = field(default=None, repr=False)
    warnings: tuple[str, ...] = ()
    """Its warnings, as in the manifest. One from another target starts with that target's name."""
    gates: tuple[Verdict, ...] = ()
    """The verdict of each of its gates."""

    @property
    def metrics(self) -> dict[str, float]:
        """The figure of each `Metric` gate that was measured, by its name."""
        return {g["name"]: g["value"] for g in self.gates if g["kind"] == "metric" and g["value"] is not None}

    @property
    def latency(self) -> Verdict | None:
        """The verdict of its first `Latency` gate, whose `value` is in milliseconds."""
        return next((gate for gate in self.gates if gate["kind"] == "latency"), None)

    @property
    def seconds(self) -> float:
        return sum(action.seconds for action in self.actions)


@dataclass(frozen=True)
class BuildResult:
    """What became of a build, target by target."""

    targets: Mapping[str, TargetResult] = field(default_factory=dict)
    error: str | None = None
    """What stopped the whole build. A target's own error is with the target."""
    workspace: Path | None = None

    @property
    def ok(self) -> bool:
        statuses = {target.status for target in self.targets.values()}
        return self.error is None and statuses.isdisjoint({"failed", "skipped"})

    @property
    def warnings(self) -> list[str]:
        """Each warning of the build once, after the name of the target that gave it."""
        named: dict[str, None] = {}
        for target in self.targets.values():
            for text in target.warnings:
                is_inherited = text.partition(": ")[0] in self.targets
                named[text if is_inherited else f"{target.name}: {text}"] = None
        return list(named)

    def to_json(self) -> dict[str, Any]:
        targets = {name: self._target_json(target) for name, target in self.targets.items()}
        return {"schema": SCHEMA, "ok": self.ok, "error": self.error, "targets": targets}

    def _target_json(self, target: TargetResult) -> dict[str, Any]:
        return {
            "status": target.status,
            "path": workspace_path(self.workspace, target.path) if target.path and self.workspace else None,
            "error": target.error,
            "reason": target.reason,
            "size": target.size,
            "verification": target.verification,
            "metrics": target.metrics,
            "latency": target.latency,
            "gates": list(target.gates),
            "warnings": list(target.warnings),
            "actions": [
                {"kind": a.kind, "status": a.status, "reason": a.reason, "seconds": round(a.seconds, 3)}
                for a in target.actions
            ],
        }
