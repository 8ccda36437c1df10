"""Finds out whether the kernel would report a worker's reads here."""

import os
import sys
from functools import cache

from modelmake.core.settings.context import TRACKER

# A filter cannot be removed, so it is tried in a process of its own.
_PROBE = """
from modelmake.core.tracking import supervisor, syscalls
try:
    supervisor.supervise(syscalls.FILTER, lambda call: None, lambda: None)
    open("/dev/null").close()
except supervisor.RefusedError as error:
    print(error)
"""


def try_kernel() -> tuple[int, str]:
    """The exit status of a process that has tried it, and the reason for a refusal, if there was one."""
    return _tried(os.environ.get(TRACKER))


@cache
def _tried(setting: str | None) -> tuple[int, str]:
    import subprocess

    ended = subprocess.run([sys.executable, "-P", "-c", _PROBE], capture_output=True, text=True, check=False)
    return ended.returncode, ended.stdout.strip()
