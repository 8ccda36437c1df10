"""Ends the processes that a stage started in a group or a session of their own. Only Linux can find them."""

import ctypes
import os
import signal
import sys
from collections.abc import Container
from contextlib import suppress

_PR_SET_CHILD_SUBREAPER = 36


def adopt_orphans() -> None:
    """Make this process, in place of init, the parent of any descendant whose own parent ends."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def end_orphans(own: Container[int]) -> None:
    """Kill this process's children other than `own`, and then their children."""
    with suppress(OSError):
        while orphans := [pid for pid in _children() if pid not in own]:
            for pid in orphans:
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, 0)


def _children() -> list[int]:
    with open(f"/proc/self/task/{os.getpid()}/children") as file:
        return [int(word) for word in file.read().split()]
