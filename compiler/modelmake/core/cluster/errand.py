"""What is sent to a worker of the cluster, and what comes back."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from modelmake.core.action import Action
from modelmake.core.events import Listener
from modelmake.core.keys import Facts
from modelmake.core.pool import Outcome
from modelmake.core.reads import Readings
from modelmake.core.remote.parcel import Parcel


@dataclass(frozen=True)
class Errand:
    """It holds no token or key, since Dask's connections may be unencrypted."""

    action: Action
    facts: Facts
    inputs: Mapping[tuple[str, str, str], str]
    """The hash of each output that it takes, by that action's target and label, and the output's name."""
    parcel: Parcel
    root: Path
    build_folder: Path
    """Relative to the workspace, if it lies inside."""
    ignore_packages: frozenset[str]
    store_bound: int | None
    remote: str
    strong: bool
    """Blobs are to be named by SHA-256."""


@dataclass
class Report(Listener):
    """It has an `outcome`, or else a `refusal`, which says why the worker could not stand in."""

    refusal: str | None = None
    outcome: Outcome | None = None
    readings: Readings = field(default_factory=dict)
    parcel: Parcel | None = None
    notices: list[str] = field(default_factory=list)
    log: dict[str, bytes] = field(default_factory=dict)

    def notice(self, text: str) -> None:
        self.notices.append(text)


class GivenPins:
    """The caller's pins. A new one is part of the outputs, and the caller adds it to its own lock file."""

    def __init__(self, facts: Facts) -> None:
        self._pins = {fact.name: fact.value for fact in facts.values() if fact.kind == "pin"}

    def get(self, location: str) -> str | None:
        return self._pins.get(location) or None

    def add(self, location: str, pin: str) -> str:
        return self.get(location) or pin
