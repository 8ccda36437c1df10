"""The doctor's check of how reads are tracked on this machine."""

from collections.abc import Iterator

from modelmake.cli.doctor.finding import Finding
from modelmake.core.inputs.tracker_probe import try_kernel


def tracker() -> Iterator[Finding]:
    status, refusal = try_kernel()
    if status:
        detail = f"a process that tried the kernel's tracking ended with status {status}"
        yield Finding("tracker", "fault", detail, "Set MODELMAKE_TRACKER=hooks.")
    elif refusal:
        remedy = "List what subprocesses and native libraries read in depends=."
        yield Finding("tracker", "warning", f"Python's hooks only, since {refusal}", remedy)
    else:
        yield Finding("tracker", "ok", "the kernel reports what native code and subprocesses read")
