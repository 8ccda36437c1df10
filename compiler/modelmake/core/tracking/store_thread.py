"""A thread of a worker that the seccomp filter leaves out, for native code that reads only stored files.

ONNX Runtime makes some sixty system calls to resolve the path of each tensor that it maps, and the listener
would hold every one. A filter belongs to a thread, and to those that it starts later. This one ends
before any of the user's code runs, since that could patch what it calls.
"""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from concurrent.futures import ThreadPoolExecutor

_Result = TypeVar("_Result")
_started: "list[ThreadPoolExecutor]" = []
# A fork has no such thread, and would wait for it for ever.
os.register_at_fork(after_in_child=_started.clear)


def start() -> bool:
    """Start the thread before the filter is installed. False if there are others, which must get that too."""
    from concurrent.futures import ThreadPoolExecutor

    if len(os.listdir("/proc/self/task")) == 1:
        _started.append(thread := ThreadPoolExecutor(1))
        thread.submit(int).result()
    return bool(_started)


def stop() -> None:
    while _started:
        _started.pop().shutdown()


def call(function: Callable[[], _Result]) -> _Result:
    """Call `function` on the thread, if there is one. What it reads there is not seen."""
    return _started[0].submit(function).result() if _started else function()
