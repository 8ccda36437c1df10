"""The processors and the memory that this process may use, which in a container are not the machine's."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_ROOT = Path("/")


def processors(root: Path = _ROOT) -> int:
    """The processors that it may run on, or fewer if a control group's quota pays for fewer."""
    counts = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    for group in _control_groups("cpu", root):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            # No quota is "max" in version 2, and -1 in version 1.
            with suppress(OSError, ValueError):
                quota, period = (int(word) for name in names for word in (group / name).read_text().split())
                if quota > 0:
                    counts.append(math.ceil(quota / period))
    return min(counts)


def available_memory(root: Path = _ROOT) -> int:
    """The least of what the machine has free and what its control groups allow."""
    amounts = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    with suppress(OSError, IndexError):
        amounts.append(int((root / "proc/meminfo").read_text().split("MemAvailable:")[1].split()[0]) << 10)
    for group in _control_groups("memory", root):
        for name in ("memory.max", "memory.limit_in_bytes"):
            with suppress(OSError, ValueError):
                amounts.append(int((group / name).read_text()))
    return min(amounts)


def _control_groups(controller: str, root: Path) -> Iterator[Path]:
    """The folders of this process's control groups and of those above them, since each limit holds.

    Not all exist: a container may see its own group at the top, while its name is still the host's.
    """
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            # Version 2 has one tree and names no controller. Version 1 has a tree for each.
            if not controllers or controller in controllers.split(","):
                tree, own = root / "sys/fs/cgroup" / (controller if controllers else ""), Path(name[1:])
                yield from (tree / folder for folder in (own, *own.parents))
