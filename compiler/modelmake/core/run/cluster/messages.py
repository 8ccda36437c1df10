"""What is sent to a worker of the cluster, and what comes back."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from modelmake.core.graph.action import Action
from modelmake.core.graph.events import Listener
from modelmake.core.inputs.keys import InputValues
from modelmake.core.remote.blob_format import PackedBundles
from modelmake.core.store.records import ReadSet
from modelmake.core.worker.monitor import Outcome


@dataclass(frozen=True)
class TaskRequest:
    """An action for a worker to run. It holds no token or key, since Dask may not encrypt it."""

    action: Action
    inputs: InputValues
    upstream: Mapping[tuple[str, str], str]
    """The hash of each output that it takes, by the names of that action and of the output."""
    packed: PackedBundles
    root: Path
    build_folder: Path
    """Relative to the workspace, if it lies inside."""
    ignore_packages: frozenset[str]
    store_bound: int | None
    remote: str
    sha256: bool
    """Whether uploaded parts are named by SHA-256, as signed records need."""


@dataclass
class TaskResponse(Listener):
    """A worker's answer: an `outcome`, or a `refusal` that says why it could not run the action."""

    refusal: str | None = None
    outcome: Outcome | None = None
    read_set: ReadSet = field(default_factory=dict)
    packed: PackedBundles | None = None
    notices: list[str] = field(default_factory=list)
    log: dict[str, bytes] = field(default_factory=dict)

    def notice(self, text: str) -> None:
        self.notices.append(text)


class GivenPins:
    """The caller's pins. A new one is part of the outputs, and the caller adds it to its own lock file."""

    def __init__(self, inputs: InputValues) -> None:
        self._pins = {entry.name: entry.value for entry in inputs.values() if entry.kind == "pin"}

    def get(self, location: str) -> str | None:
        return self._pins.get(location) or None

    def add(self, location: str, pin: str) -> str:
        return self.get(location) or pin
