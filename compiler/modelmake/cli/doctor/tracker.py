"""The doctor's check of how reads are tracked on this machine."""

import subprocess
import sys
from collections.abc import Iterator

from modelmake.cli.doctor.finding import Finding

# A filter cannot be removed, so it is tried in a process of its own.
_PROBE = """
from modelmake.core.tracking import supervisor, syscalls
try:
    supervisor.supervise(syscalls.FILTER, lambda call: None)
    open("/dev/null").close()
except supervisor.RefusedError as error:
    print(error)
"""


def tracker() -> Iterator[Finding]:
    ended = subprocess.run([sys.executable, "-P", "-c", _PROBE], capture_output=True, text=True, check=False)
    if ended.returncode:
        detail = f"a process that tried the kernel's tracking ended with status {ended.returncode}"
        yield Finding("tracker", "fault", detail, "Set MODELMAKE_TRACKER=hooks.")
    elif refusal := ended.stdout.strip():
        remedy = "List what subprocesses and native libraries read in depends=."
        yield Finding("tracker", "warning", f"Python's hooks only, since {refusal}", remedy)
    else:
        yield Finding("tracker", "ok", "the kernel reports what native code and subprocesses read")
