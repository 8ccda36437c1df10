"""Qualifies the report of a check whose source was itself never compared with anything."""

from pkgutil import resolve_name

from modelmake.core.store.bundle import Bundle
from modelmake.core.worker.job import Job, Outputs
from modelmake.stage_args.wrappers import UnverifiedSourceArgs


def run(job: Job, args: UnverifiedSourceArgs) -> Outputs:
    outputs: Outputs = resolve_name(args.inner.stage)(job, args.inner)
    report = dict(outputs["report"].data)
    if args.unverified:
        report["unverified"] = list(args.unverified)
    if report["status"] == "passed" and report["level"] == "full":
        summary = "same as its file" if args.is_own_file else report["summary"]
        if args.unverified:
            verb = "are" if len(args.unverified) > 1 else "is"
            summary += f", but {' and '.join(args.unverified)} {verb} unverified"
        report["summary"] = summary
    return {**outputs, "report": Bundle(outputs["report"].files, report)}
