"""Where a build happens, and the settings that the engine needs."""

import os
import sys
from collections.abc import Mapping
from dataclasses import field, replace
from pathlib import Path
from typing import Protocol

from modelmake.core.base.frozen import frozen
from modelmake.core.settings.remote import RemoteSettings

# These change from one command to the next. Workers do not get them, so that their environment is repeatable.
_VOLATILE = ("_", "OLDPWD", "PWD", "SHLVL")
_DASK_HASH_SEED = "6640"

OFFLINE = "MODELMAKE_OFFLINE"
"""The variable that tells a worker not to use the network."""
TRACKER = "MODELMAKE_TRACKER"
"""The variable that, set to "hooks", keeps the kernel from tracking reads."""


class Pins(Protocol):
    """What the engine needs of the lock file."""

    def get(self, location: str) -> str | None: ...

    def add(self, location: str, pin: str) -> str:
        """Pin `location` unless it is pinned already, and return the pin that now holds."""
        ...


def store_folder() -> Path:
    if given := os.environ.get("MODELMAKE_CACHE_DIR"):
        return Path(given).expanduser().resolve()
    from platformdirs import user_cache_path

    return user_cache_path("modelmake").resolve() / "store"


def worker_environment() -> dict[str, str]:
    ours = {name for name in os.environ if name.startswith("MODELMAKE_")} - {TRACKER}
    environment = {k: v for k, v in os.environ.items() if k not in _VOLATILE and k not in ours}
    if "distributed.nanny" in sys.modules or environment.get("PYTHONHASHSEED") == _DASK_HASH_SEED:
        from modelmake.core.settings.dask_defaults import thread_counts_of_dask

        for name in thread_counts_of_dask(_DASK_HASH_SEED):
            del environment[name]
    # With no proxy variable, urllib asks macOS for its settings, through a framework that aborts a forked
    # process. Every HTTP library that a step may use goes through urllib for that.
    if sys.platform == "darwin" and not any(
        v for k, v in environment.items() if k.lower().endswith("_proxy")
    ):
        environment["no_proxy"] = "*"
    return environment


@frozen
class Context:
    """The folders, the lock file, the environment and the remote cache of a build."""

    root: Path
    build_folder: Path
    store_folder: Path
    pins: Pins
    ignore_packages: frozenset[str] = frozenset()
    environment: Mapping[str, str] = field(default_factory=worker_environment)
    remote: RemoteSettings | None = None
    store_bound: int | None = None
    """The size that the store is kept under."""

    def without_network(self) -> "Context":
        environment = {**self.environment, OFFLINE: "1", "HF_HUB_OFFLINE": "1"}
        return replace(self, environment=environment, remote=None)

    @property
    def offline(self) -> bool:
        return OFFLINE in self.environment

    @property
    def state_folder(self) -> Path:
        """Where a checkout keeps its index and its logs."""
        return self.build_folder / ".modelmake"

    def log_folder(self, target: str) -> Path:
        return self.state_folder / "logs" / target
