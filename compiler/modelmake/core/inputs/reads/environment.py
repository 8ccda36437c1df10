"""Reads of environment variables, of the machine, and of the lock file."""

import sys
from collections.abc import Iterable

from modelmake.core.base.hashing import MISSING, hash_json
from modelmake.core.inputs.changed_paths import ChangedPaths
from modelmake.core.inputs.reads.base import PathlessRead, Read
from modelmake.core.inputs.snapshot import Snapshot
from modelmake.core.settings.context import TRACKER


class VariableRead(PathlessRead):
    """The hash of one environment variable."""

    kind = "env"

    def observe(self, snapshot: Snapshot) -> str:
        value = snapshot.context.environment.get(self.name)
        return MISSING if value is None else hash_json(value)

    def describe_change(self, old: str, new: str) -> str:
        return f"the environment variable {self.name} changed"

    def is_harmless(self, root: str) -> bool:
        return True


class EnvironmentRead(VariableRead):
    """The hash of all environment variables, for code that scans them. It has no name."""

    kind = "environment"

    def observe(self, snapshot: Snapshot) -> str:
        return hash_json(sorted(snapshot.context.environment.items()))

    def describe_change(self, old: str, new: str) -> str:
        return "the environment changed, and the code scans it"


class MachineRead(PathlessRead):
    """A feature of this machine, as `machine.describe` gives it."""

    kind = "machine"

    def observe(self, snapshot: Snapshot) -> str:
        from modelmake.core.inputs.machine import describe

        return describe(self.name, snapshot.context.environment)

    def describe_change(self, old: str, new: str) -> str:
        return f"this machine's {self.name}: {old or 'none'} → {new or 'none'}"


class TrackerRead(PathlessRead):
    """Whether only Python's hooks track reads here. It has no name.

    The user's code has this read if the kernel did not track it. Its result is then not used where that does.
    """

    kind = "tracker"

    def observe(self, snapshot: Snapshot) -> str:
        is_off = sys.platform != "linux" or snapshot.context.environment.get(TRACKER) == "hooks"
        return "hooks" if is_off or _is_refused() else "kernel"

    def describe_change(self, old: str, new: str) -> str:
        return "its reads were last tracked in another way"

    def is_harmless(self, root: str) -> bool:
        return True


def _is_refused() -> bool:
    from modelmake.core.inputs.tracker_probe import try_kernel

    return bool(try_kernel()[1])


class PinRead(Read):
    """The lock file's pin for a download, or "" if it has none."""

    kind = "pin"

    def value(self, snapshot: Snapshot) -> str:
        """A build adds pins as it goes, so a snapshot does not keep their values."""
        return snapshot.context.pins.get(self.name) or ""

    def describe_change(self, old: str, new: str) -> str:
        old, new = ("none" if pin in ("", MISSING) else pin[:19] for pin in (old, new))
        return f"{self.name}: pin {old} → {new}"

    def affected_by(self, changes: ChangedPaths) -> Iterable[str]:
        return [f"the pin of {self.name}"] if changes.pins is None or self.name in changes.pins else []
