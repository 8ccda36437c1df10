"""What a stage is given besides its arguments."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

from modelmake.core.bundle import Bundle
from modelmake.core.store import Store

Outputs: TypeAlias = Mapping[str, Bundle]


@dataclass
class Job:
    """One run of a stage. This class records nothing, so a test can call a stage with no engine."""

    store: Store
    scratch: Path
    """An empty folder that is deleted afterwards."""
    log_folder: Path
    """What is written here stays beside the log, also after a failure."""

    def progress(self, text: str) -> None:
        """Say in a few words what the stage is doing now."""

    def warn(self, text: str) -> None:
        """Tell the user something that does not fail the action. All else that it prints is only logged."""

    def consult(self, bundle: Bundle, member: str | None = None, *, why: str = "") -> None:
        """Make the result depend on a `Consulted` argument, or on one member of it.

        `why` is shown when a change to it makes the action run again.
        """

    def sibling(self, path: Path, name: str) -> Path:
        """Depend on the file `name`, relative to the folder of a `File` or `Extracted` argument.

        The path that is returned may not exist.
        """
        return path.parent / name
