"""Judges a target's gates, adds the verdicts to its status, and keeps a model that one has rejected."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NoReturn

from modelmake.core.base.errors import StageError
from modelmake.core.base.paths import workspace_path
from modelmake.core.base.scratch import remove
from modelmake.core.cache.lookup import CacheLookup
from modelmake.core.graph.gate import Gate, Verdict
from modelmake.core.graph.results import TargetResult
from modelmake.core.graph.target import TargetNode
from modelmake.core.run.rebuilder import ActionError, Rebuilder

_SKIPPED = "its gates were skipped, since only --verify full runs them"


def judged(gate: Gate, lookup: CacheLookup, *, is_enforced: bool) -> Verdict:
    """A gate's verdict. One that is not enforced is "skipped", unless it is known to let the target pass."""
    if lookup.find(list(gate.figures.values())):
        verdict = _judge(gate, lookup, is_explained=False)
        if verdict["status"] != "failed":
            return verdict
        if is_enforced:
            return _judge(gate, lookup, is_explained=lookup.find(list(gate.explaining.values())))
    return Verdict(kind=gate.kind, name=gate.name, status="skipped", summary=_SKIPPED, value=None)


def known_failure(gates: Sequence[Gate], lookup: CacheLookup) -> tuple[Verdict, ...]:
    """The verdicts of the gates that fail by figures which have been measured already."""
    verdicts = (judged(gate, lookup, is_enforced=True) for gate in gates)
    return tuple(verdict for verdict in verdicts if verdict["status"] == "failed")


def failure(verdicts: Sequence[Verdict]) -> str | None:
    """The summaries of the failed gates, a line for each, or None if none has failed."""
    return "\n".join(verdict["summary"] for verdict in verdicts if verdict["status"] == "failed") or None


def with_verdicts(status: TargetResult, verdicts: Sequence[Verdict]) -> TargetResult:
    """Add verdicts to a status. A gate that gave no answer is a warning, and the check is then no pass."""
    report, warnings = status.verification, status.warnings
    for verdict in verdicts:
        kind, summary = verdict["status"], verdict["summary"]
        if kind == "skipped":
            warnings += (summary,)
        elif kind in ("inconclusive", "not run"):
            warnings += (f"a gate is {kind}: {summary}",)
            if report and report["status"] == "passed":
                report = {**report, "status": kind, "reason": summary, "summary": f"{verdict['name']} gate"}
    gates = (*status.gates, *verdicts)
    return replace(status, verification=report, warnings=tuple(dict.fromkeys(warnings)), gates=gates)


def reject(target: TargetNode, failed: Sequence[Gate], rebuilder: Rebuilder, lookup: CacheLookup) -> NoReturn:
    """Keep the model and the evidence beside the log, and raise the error of the gates that have failed."""
    context = lookup.snapshot.context
    remove(folder := context.log_folder(target.name) / "gates")
    rebuilder.ensure(lookup, [target.files])
    kept, lines = {"rejected": target.files}, []
    for number, gate in enumerate(failed, 1):
        # A new limit alone must measure nothing.
        was_measured = any(figure.action in rebuilder.results for figure in gate.figures.values())
        explaining = list(gate.explaining.values())
        try:
            if is_explained := was_measured or lookup.find(explaining):
                rebuilder.ensure(lookup, [*explaining, *filter(None, [gate.evidence])])
        except ActionError as error:
            is_explained = False
            lines.append(f"Its baseline could not be measured: {str(error).splitlines()[0]}")
        lines.insert(number - 1, _judge(gate, lookup, is_explained=is_explained)["summary"])
        evidence = gate.evidence if is_explained and gate.evidence else gate.figures.get("figure")
        if evidence:
            kept["rejected/samples" + (f"-{number}" if len(failed) > 1 else "")] = evidence
    has_samples = False
    for name, output in kept.items():
        lookup.fetch(output)
        if files := lookup.store.bundle(lookup.known(output)).files:
            lookup.store.extract(files, folder / name)
            has_samples |= name != "rejected"
    what = "model and the samples that it gets wrong are" if has_samples else "model is"
    lines += dict.fromkeys(gate.remedy for gate in failed if gate.remedy)
    lines.append(f"The rejected {what} in {workspace_path(context.root, folder / 'rejected')}")
    raise StageError(
        ("a gate failed: " if len(failed) == 1 else f"{len(failed)} gates failed:\n") + "\n".join(lines)
    )


def _judge(gate: Gate, lookup: CacheLookup, *, is_explained: bool) -> Verdict:
    figures = {**gate.figures, **gate.explaining} if is_explained else gate.figures
    return gate.judge({name: lookup.store.bundle(lookup.known(figure)) for name, figure in figures.items()})
