"""Finds the thread counts of 1 that Dask's nanny sets where the user has not.

With them an action would be slow, and its floating-point results would differ from another run's. A nanny
sets them in its own process, which with a `LocalCluster` is the caller's, and so in all that it starts.
"""

import multiprocessing
import os
from collections.abc import Mapping
from contextlib import suppress

_THREAD_COUNTS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")


def thread_counts_of_dask(hash_seed: str) -> list[str]:
    """Their names. `hash_seed` is the PYTHONHASHSEED that a nanny sets with them, unless there is one."""
    nanny = multiprocessing.parent_process()
    if not nanny and os.environ.get("PYTHONHASHSEED") != hash_seed:
        return []
    chosen = _before_dask(nanny.pid if nanny else os.getpid(), hash_seed)
    return [name for name in _THREAD_COUNTS if os.environ.get(name) == "1" and name not in chosen]


def _before_dask(pid: int | None, hash_seed: str) -> Mapping[str, str]:
    """The environment that a process was started with, or the nearest above it that no nanny had touched."""
    try:
        import psutil  # type: ignore[import-untyped]
    except ImportError:
        return os.environ  # Dask needs psutil, so it is not installed here.
    with suppress(psutil.Error):
        process = psutil.Process(pid)
        while process.environ().get("PYTHONHASHSEED") == hash_seed and (parent := process.parent()):
            process = parent
        return dict(process.environ())
    return {}
