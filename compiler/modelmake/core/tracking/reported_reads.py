"""What a worker reported of its reads, and whether that still holds now that it has ended."""

from collections.abc import Callable
from dataclasses import dataclass, field

from modelmake.core.inputs.snapshot import Snapshot
from modelmake.core.store.records import ReadSet


@dataclass
class ReportedReads:
    values: dict[str, str | None] = field(default_factory=dict)
    """Every read, with the value that the worker saw if it worked that out."""
    stamps: dict[str, str] = field(default_factory=dict)
    notes: dict[str, str] = field(default_factory=dict)
    modules: set[str] = field(default_factory=set)
    self_changed: set[str] = field(default_factory=set)
    """Reads of what the action went on to write. A change to them voids nothing."""

    def read(self, read: str, value: str | None, stamp: str | None, why: str) -> None:
        if read not in self.values:
            self.values[read] = value
            if stamp is not None:
                self.stamps[read] = stamp
            if why:
                self.notes[read] = why

    def imported(self, modules: list[str]) -> None:
        self.modules.update(modules)

    def changing(self, read: str, value: str | None) -> None:
        if read in self.values and read not in self.self_changed:
            self.self_changed.add(read)
            self.values[read] = value or self.values[read]

    def forget(self, read: str) -> None:
        self.values.pop(read, None)

    def settle(self, now: Snapshot, member: Callable[[str], str | None]) -> tuple[ReadSet, list[str]]:
        """The readings to record, and the reads that have changed since the worker made them."""
        read_set, moved = {}, []
        for read in sorted({"python:", "modelmake:", *self.values, *now.package_reads(self.modules)}):
            seen = self.values.get(read)
            if read.startswith("member:"):
                read_set[read] = member(read) or ""
            elif read in self.self_changed and seen is not None:
                # Whose write it was cannot be told, nor what the action read after it. No build may hit that.
                is_unsure = read.startswith("file:") and now.value(read) != seen
                read_set[read] = "written meanwhile" if is_unsure else seen
            else:
                read_set[read] = now.value(read)
                stamp = now.stamps.get(read.partition(":")[2])
                if seen not in (None, read_set[read]) or self.stamps.get(read, stamp) != stamp:
                    moved.append(read)
        return read_set, moved
