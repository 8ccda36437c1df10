"""`Job`: the store, the folders and the reporting that a stage is given besides its arguments."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

from modelmake.core.store.blobs import Store
from modelmake.core.store.bundle import Bundle

Outputs: TypeAlias = Mapping[str, Bundle]

THREADS = "OMP_NUM_THREADS"
"""The variable that holds a worker's share of the processors, unless the user has set it."""


def thread_share() -> int:
    """The number of threads that a stage should give its libraries, or 0 for their own default."""
    given = os.environ.get(THREADS, "")
    return int(given) if given.isdecimal() else 0


@dataclass
class Job:
    """One run of a stage. This class records nothing, so a test can call a stage with no engine."""

    store: Store
    scratch: Path
    """An empty folder that is deleted afterwards."""
    log_folder: Path
    """A folder for files that are kept beside the log, also after a failure."""

    @property
    def shared(self) -> Path:
        """A folder for all the actions of a build. Reads there are not tracked, so it may only save time."""
        return self.scratch.parent / "shared"

    @property
    def is_forced(self) -> bool:
        """Whether `--force` has asked for this run. A stage with a cache of its own then ignores that."""
        return False

    def progress(self, text: str) -> None:
        """Say in a few words what the stage is doing now."""

    def warn(self, text: str) -> None:
        """Add a warning to the result. It is stored, shown on each cache hit, and listed in the manifest.

        So the text must follow from the action's key, and cannot quote a `Label`.
        """

    def notice(self, text: str) -> None:
        """Tell the user something about this run alone. All else that the stage prints is only logged."""

    def do_not_cache(self, fault: str) -> None:
        """Use the result in this build only, since it comes from a `fault` of the machine that may pass."""

    def consult(self, bundle: Bundle, member: str | None = None, *, why: str = "") -> None:
        """Make the result depend on a `Consulted` argument, or on one member of it.

        `why` is shown when a change to it makes the action run again.
        """

    def sibling(self, path: Path, name: str) -> Path:
        """Depend on the file `name`, relative to the folder of a `File` or `Extracted` argument.

        The path that is returned may not exist.
        """
        return path.parent / name
