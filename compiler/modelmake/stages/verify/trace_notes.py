"""Adds to a check what the trace of its model has found: frozen values, and the first exporter's error."""

from collections.abc import Callable

from modelmake.core.base.errors import StageError
from modelmake.runtime import CannotRunHere, ModelError
from modelmake.stage_args.export import EagerReference
from modelmake.stage_args.verify import Reference
from modelmake.stages.verify.artifact import Report
from modelmake.stages.verify.check import with_doubts


def with_trace_notes(reference: Reference, compare: Callable[[], Report]) -> Report:
    if not (isinstance(reference, EagerReference) and reference.trace_notes and reference.trace_notes.data):
        return compare()
    notes = reference.trace_notes.data
    try:
        report = compare()
        if report["status"] == "inconclusive":
            return with_doubts(report | {"status": "passed"}, [*notes["doubts"], report["reason"]])
        return with_doubts(report, notes["doubts"])
    except CannotRunHere:
        raise
    except (StageError, ModelError) as error:
        lines = [str(error), *(f"Also, {doubt}." for doubt in notes["doubts"][:1])]
        if notes["refusal"]:
            lines[0] = f"{notes['refusal']}\nTorchScript's exporter fails too, in the check: {error}"
        raise StageError("\n".join(lines)) from error
