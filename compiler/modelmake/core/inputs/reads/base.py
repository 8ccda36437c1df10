"""The base class of reads."""

import json
from collections.abc import Iterable
from typing import Any, ClassVar, Self

from modelmake.core.inputs.changed_paths import ChangedPaths
from modelmake.core.inputs.snapshot import Snapshot

KINDS: dict[str, type["Read"]] = {}


class Read(str):
    """Something that an action used. It is the string "<kind>:<name>", which is also its stored form.

    The defaults are the cautious ones: a read has a value that no record matches, any change affects it,
    and it is refused when it comes from a remote cache.
    """

    __slots__ = ()
    kind: ClassVar[str]

    def __init_subclass__(cls) -> None:
        if "kind" in vars(cls):
            KINDS[cls.kind] = cls

    @classmethod
    def of(cls, name: str = "") -> Self:
        return cls(f"{cls.kind}:{name}")

    @classmethod
    def of_parts(cls, *parts: object) -> Self:
        """A read whose name is a JSON list."""
        return cls.of(json.dumps(parts))

    @property
    def name(self) -> str:
        return self.partition(":")[2]

    @property
    def parts(self) -> Any:
        return json.loads(self.name)

    def value(self, snapshot: Snapshot) -> str:
        """Its value in `snapshot`, which is observed on first use and then stays the same."""
        if self not in snapshot.values:
            snapshot.values.setdefault(self, self.observe(snapshot))
        return snapshot.values[self]

    def observe(self, snapshot: Snapshot) -> str:
        """Its value right now, as a short string."""
        return "unknown"

    def describe_change(self, old: str, new: str) -> str:
        """The words in which `explain` reports a change of its value."""
        return f"{self.name} changed"

    def affected_by(self, changes: ChangedPaths) -> Iterable[str]:
        """Those of the changed paths that can alter its value."""
        return changes.paths

    def paths(self) -> Iterable[str]:
        """The paths whose file events make `watch` look at it at once. It polls in any case."""
        return ()

    def is_harmless(self, root: str) -> bool:
        """Whether it is safe to observe this read when a remote entry, which could be forged, lists it."""
        return False


class PathlessRead(Read):
    """A read that no change to a path affects."""

    def affected_by(self, changes: ChangedPaths) -> Iterable[str]:
        return ()
