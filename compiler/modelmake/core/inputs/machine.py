"""Describes the system, the processor or the GPU of this machine, for an action that is keyed on it."""

import os
import sys
from collections.abc import Mapping
from contextlib import suppress

from modelmake.core.base.hashing import hash_bytes

_DRIVER = "libcuda.so.1"
_SECONDS_FOR_DRIVER = 60
_FAULT = "unknown, since "


def describe(feature: str, environment: Mapping[str, str]) -> str:
    """Describe the "system", the "processor" with its instruction sets, or the first CUDA "gpu", if any.

    The "identity" tells this machine from others of its kind.
    """
    if feature == "gpu":
        return _gpu(environment)
    system = f"{os.uname().sysname} {os.uname().machine}"
    if feature == "identity":
        return f"{os.uname().nodename}, {_with_instruction_sets(system)}, {os.cpu_count()} processors"
    return system if feature == "system" else _with_instruction_sets(system)


def fault_in(description: str) -> str | None:
    """The fault that `describe` met, if it met one."""
    return description.removeprefix(_FAULT) if description.startswith(_FAULT) else None


def _with_instruction_sets(text: str) -> str:
    with suppress(OSError), open("/proc/cpuinfo", "rb") as lines:
        for line in lines:
            if line.startswith((b"flags", b"Features")):
                return f"{text}, features {hash_bytes(b' '.join(sorted(line.split())))[:8]}"
    return text


def _gpu(environment: Mapping[str, str]) -> str:
    import ctypes

    try:
        ctypes.CDLL(_DRIVER)
    except OSError as error:
        is_absent = _DRIVER in str(error) and "no such file" in str(error).lower()
        return "" if is_absent else f"{_FAULT}the CUDA driver does not load"
    import subprocess

    # In a process of its own, since one that has started CUDA cannot fork children that use it.
    probe = [sys.executable, "-I", "-S", os.path.join(os.path.dirname(__file__), "gpu_probe.py"), _DRIVER]
    try:
        said = subprocess.check_output(probe, env=environment, text=True, timeout=_SECONDS_FOR_DRIVER).strip()
    except subprocess.SubprocessError:
        return f"{_FAULT}the CUDA driver crashed or did not answer"
    return f"{_FAULT}the CUDA driver gave error {said}" if said.isdecimal() else said
