"""Facts of this machine that an action can be keyed on. Each is cheap to learn, and readable."""

import os
import sys
from collections.abc import Mapping
from contextlib import suppress

from modelmake.core.hashing import hash_bytes

_DRIVER = "libcuda.so.1"
_SECONDS_FOR_DRIVER = 60


def describe(fact: str, environment: Mapping[str, str]) -> str:
    """The "system"; the "processor", which adds its features; or the first CUDA "gpu", if any."""
    if fact == "gpu":
        return _gpu(environment)
    system = f"{os.uname().sysname} {os.uname().machine}"
    return system if fact == "system" else _with_features(system)


def _with_features(text: str) -> str:
    with suppress(OSError), open("/proc/cpuinfo", "rb") as lines:
        for line in lines:
            if line.startswith((b"flags", b"Features")):
                return f"{text}, features {hash_bytes(b' '.join(sorted(line.split())))[:8]}"
    return text


def _gpu(environment: Mapping[str, str]) -> str:
    import ctypes

    try:
        ctypes.CDLL(_DRIVER)
    except OSError:
        return ""
    import subprocess

    # In a process of its own, since one that has started CUDA cannot fork children that use it.
    probe = [sys.executable, "-I", "-S", os.path.join(os.path.dirname(__file__), "gpu_probe.py"), _DRIVER]
    try:
        return subprocess.check_output(probe, env=environment, text=True, timeout=_SECONDS_FOR_DRIVER).strip()
    except subprocess.SubprocessError:
        return ""
