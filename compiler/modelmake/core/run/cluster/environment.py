"""The environment of the actions that a Dask worker runs."""

import multiprocessing
from contextlib import suppress

import psutil  # type: ignore[import-untyped]  # Dask needs it too.

from modelmake.core.settings.context import worker_environment

_THREAD_COUNTS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")


def action_environment() -> dict[str, str]:
    """This process's environment, less the thread counts of 1 that Dask's nanny sets where the user has not.

    With them an action would be slow, and its floating-point results would differ from a local run's.
    """
    environment = worker_environment()
    if nanny := multiprocessing.parent_process():
        chosen: dict[str, str] = {}
        with suppress(psutil.Error):
            # This is the environment that it was started with, before it added its own.
            chosen = psutil.Process(nanny.pid).environ()
        for name in _THREAD_COUNTS:
            if environment.get(name) == "1" and name not in chosen:
                del environment[name]
    return environment
