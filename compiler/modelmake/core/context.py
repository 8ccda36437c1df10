"""Where a build happens, and the settings that the engine needs."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol

# Workers do not get these, which change from one command to the next. So a scan of the rest is repeatable.
_VOLATILE = ("_", "OLDPWD", "PWD", "SHLVL")

OFFLINE = "MODELMAKE_OFFLINE"
"""The variable that tells a worker not to use the network."""


class Pins(Protocol):
    """The lock file."""

    def get(self, location: str) -> str | None: ...

    def add(self, location: str, pin: str) -> str:
        """Pin `location` unless it is pinned already, and return the pin that now holds."""
        ...


def _environment() -> dict[str, str]:
    return {k: v for k, v in os.environ.items() if k not in _VOLATILE and not k.startswith("MODELMAKE_")}


@dataclass(frozen=True)
class Context:
    root: Path
    build_folder: Path
    store_folder: Path
    pins: Pins
    ignore_packages: frozenset[str] = frozenset()
    environment: Mapping[str, str] = field(default_factory=_environment)

    def without_network(self) -> "Context":
        return replace(self, environment={**self.environment, OFFLINE: "1", "HF_HUB_OFFLINE": "1"})

    @property
    def offline(self) -> bool:
        return OFFLINE in self.environment

    @property
    def state_folder(self) -> Path:
        return self.build_folder / ".modelmake"

    def log_folder(self, target: str) -> Path:
        return self.state_folder / "logs" / target
