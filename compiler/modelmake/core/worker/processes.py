"""Lists the processes that a worker has started, and that are still running."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path


def running_children() -> dict[int, str]:
    """The command line of each, by its process id. One whose own parent has ended is among them."""
    if sys.platform != "linux":
        return dict(_in_group())
    try:
        # This reaps nothing. It only asks whether there is any child, which is quicker than reading /proc.
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return {}
    return dict(_adopted())


def _adopted() -> Iterator[tuple[int, str]]:
    """A worker adopts orphans on Linux, so whatever still runs is one of its children, or below one."""
    seen: set[str] = set()
    # A child that ends while we look hands its own children to the worker, so we look until none is new.
    while new := _child_ids() - seen:
        seen |= new
        for pid in sorted(new, key=int):
            name, _, status = _read(f"/proc/{pid}/stat").partition("(")[2].rpartition(") ")
            if status and status[0] not in "ZX":
                yield int(pid), _read(f"/proc/{pid}/cmdline").replace("\0", " ").strip() or name


def _child_ids() -> set[str]:
    threads = os.listdir("/proc/self/task")
    return {pid for thread in threads for pid in _read(f"/proc/self/task/{thread}/children").split()}


def _in_group() -> Iterator[tuple[int, str]]:
    """Elsewhere, an orphan is found only if it is still in the worker's process group."""
    command = ["/bin/ps", "-A", "-ww", "-o", "pid=,ppid=,pgid=,stat=,args="]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, errors="replace") as lister:
        table = lister.communicate()[0]
    for pid, parent, group, status, *words in map(str.split, table.splitlines()):
        is_ours = os.getpid() in (int(parent), int(group)) and int(pid) not in (os.getpid(), lister.pid)
        if is_ours and not status.startswith("Z"):
            yield int(pid), " ".join(words)


def _read(path: str) -> str:
    """A file in /proc, or "" if its process or thread has ended meanwhile."""
    with suppress(OSError):
        return Path(path).read_text(errors="replace")
    return ""
