"""The reads that a tracker has reported, collected in the main process."""

from dataclasses import dataclass, field
from typing import Any


@dataclass
class ReportedReads:
    """What one run of an action, or of a project's rules files, was seen to read."""

    values: dict[str, str | None] = field(default_factory=dict)
    """Every read, with the value that the tracker saw, if it worked that out."""
    stamps: dict[str, str] = field(default_factory=dict)
    """For a read of a file's bytes, the stamp that the file had."""
    notes: dict[str, str] = field(default_factory=dict)
    """Why some of the reads were made."""
    modules: set[str] = field(default_factory=set)
    """The top-level modules that were imported."""
    self_changed: set[str] = field(default_factory=set)
    """The reads of paths that the code itself went on to write."""
    touched: set[int] = field(default_factory=set)
    """The inodes of the files whose ctime the code itself changed."""
    ran_user_code: bool = False

    def receive(self, *message: Any) -> None:
        """Take one message of a `Tracker`."""
        match message:
            case "read", read, value, stamp, why if read not in self.values:
                self.values[read] = value
                if stamp is not None:
                    self.stamps[read] = stamp
                if why:
                    self.notes[read] = why
            case ("user code",):
                self.ran_user_code = True
            case "imported", modules:
                self.modules.update(modules)
            case "changing", read, value if read in self.values and read not in self.self_changed:
                self.self_changed.add(read)
                self.values[read] = value or self.values[read]
            case "touching", inode:
                self.touched.add(inode)
            case "forget", read:
                self.values.pop(read, None)
                self.stamps.pop(read, None)
                self.self_changed.discard(read)
