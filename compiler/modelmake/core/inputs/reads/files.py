"""Reads of files and folders. Their paths are relative to the workspace, or absolute outside it."""

import os
import re
import stat
from collections.abc import Container, Iterable
from contextlib import suppress
from pathlib import Path

from modelmake.core.base.hashing import MISSING, hash_file, hash_json, literal
from modelmake.core.base.stamps import settled_stamp, stamp
from modelmake.core.inputs.changed_paths import ChangedPaths
from modelmake.core.inputs.outputs import is_output_folder
from modelmake.core.inputs.reads.base import KINDS, Read
from modelmake.core.inputs.reads.code import ModelmakeRead, PythonRead
from modelmake.core.inputs.snapshot import Snapshot
from modelmake.core.inputs.syntax import syntax_hash

_UNREADABLE = "unreadable"


class PathRead(Read):
    """A read of one path."""

    def observe(self, snapshot: Snapshot) -> str:
        return self.observe_at(os.path.join(snapshot.root, self.name))

    def observe_at(self, path: str) -> str:
        """Its value right now, given its absolute path."""
        try:
            return self._at(path)
        except (FileNotFoundError, NotADirectoryError):
            return MISSING
        except OSError:
            return _UNREADABLE

    def _at(self, path: str) -> str:
        # Only a regular file is opened. A pipe or a device could block, or lose data meant for another.
        if stat.S_ISREG(mode := os.stat(path).st_mode):
            return self._of_file(path)
        return "folder" if stat.S_ISDIR(mode) else "special"

    def _of_file(self, path: str) -> str:
        return "file"

    def describe_change(self, old: str, new: str) -> str:
        if old == MISSING:
            return f"{self.name} was added"
        return f"{self.name} was removed" if new == MISSING else f"{self.name} changed"

    def affected_by(self, changes: ChangedPaths) -> Iterable[str]:
        return changes.at(self.name)

    def paths(self) -> Iterable[str]:
        return [self.name]

    def is_harmless(self, root: str) -> bool:
        return "\0" not in self


class ExistsRead(PathRead):
    """Whether a path is a file, a folder, something else, or missing."""

    kind = "exists"


class SizeRead(PathRead):
    """The size of a file."""

    kind = "size"

    def _of_file(self, path: str) -> str:
        return str(os.stat(path).st_size)

    def describe_change(self, old: str, new: str) -> str:
        return ("" if MISSING in (old, new) else "the size of ") + super().describe_change(old, new)


class LinkRead(PathRead):
    """Where a symbolic link points, or "" for any other path."""

    kind = "link"

    def _at(self, path: str) -> str:
        return os.readlink(path) if os.path.islink(path) else ""

    def describe_change(self, old: str, new: str) -> str:
        return f"the link {self.name} changed"


class ListingRead(PathRead):
    """The hash of a folder's entries."""

    kind = "listing"

    def _at(self, path: str) -> str:
        return self.without((), path)

    def without(self, names: Container[str], path: str) -> str:
        """Its value at `path`, were these entries not there."""
        with os.scandir(path) as entries:
            kept = [entry for entry in entries if entry.name not in names and self._has(entry)]
        return hash_json(sorted(map(_listed, kept)))

    def _has(self, entry: "os.DirEntry[str]") -> bool:
        return entry.name != "__pycache__"

    def describe_change(self, old: str, new: str) -> str:
        return f"the list of files in {self.name} changed"

    def affected_by(self, changes: ChangedPaths) -> Iterable[str]:
        return [*changes.at(self.name), *changes.entries(self.name).values()]


def _listed(entry: "os.DirEntry[str]") -> tuple[str | bool, ...]:
    """An entry as it counts in the hash of a listing."""
    fields = (entry.name, entry.is_dir(), entry.is_file())
    return (*fields, "link") if entry.is_symlink() else fields


class BuildListingRead(ListingRead):
    """The listing of a folder in the build folder, less our own outputs, which come and go during a build."""

    kind = "build-listing"

    def _has(self, entry: "os.DirEntry[str]") -> bool:
        return super()._has(entry) and not is_output_folder(entry.path)


class ModuleListingRead(ListingRead):
    """The modules and packages in a folder that a Python subprocess searched for its imports."""

    kind = "modules"

    def _has(self, entry: "os.DirEntry[str]") -> bool:
        is_module = entry.name.endswith((".py", ".pyc", ".so", ".dist-info", ".egg-info"))
        # A package needs no __init__.py.
        with suppress(OSError):
            if entry.name.isidentifier() and entry.is_dir():
                return any(name.endswith(".py") for name in os.listdir(entry.path))
        return is_module

    def describe_change(self, old: str, new: str) -> str:
        return f"the list of modules in {self.name} changed"

    def affected_by(self, changes: ChangedPaths) -> Iterable[str]:
        entries = changes.entries(self.name).items()
        code = [path for name, path in entries if name.endswith((".py", ".pyc", ".so", "-info"))]
        return [*changes.at(self.name), *code, *changes.matching(f"{self.name}/*/*.py")]


class ContentRead(PathRead):
    """A read of what a file holds. That is slow, so the index remembers its value by the file's stamp."""

    def observe(self, snapshot: Snapshot) -> str:
        path, parser = os.path.join(snapshot.root, self.name), self._parser(snapshot)
        taken = stamp(path)
        value = snapshot.index.memo(self, taken and taken + parser)
        if value is None:
            taken = settled_stamp(path)
            if (value := self.observe_at(path)) != _UNREADABLE:
                snapshot.index.remember(self, taken + parser, value)
        snapshot.stamps.setdefault(self.name, taken)
        return value

    def _parser(self, snapshot: Snapshot) -> str:
        """The version of the code that parses the file, on which the value depends too.

        It is the code that the build began with, so a later snapshot need not walk the package again.
        """
        return PythonRead.of().value(snapshot) + ModelmakeRead.of().value(snapshot.first)

    def is_harmless(self, root: str) -> bool:
        # The files in /proc and /sys look regular, but reading one can block.
        real = os.path.realpath(os.path.join(root, self.name))
        return super().is_harmless(root) and not real.startswith(("/proc/", "/sys/"))


class FileRead(ContentRead):
    """The hash of a file's bytes."""

    kind = "file"

    def _of_file(self, path: str) -> str:
        return hash_file(path)

    def _parser(self, snapshot: Snapshot) -> str:
        return ""


class ModuleRead(ContentRead):
    """The hash of the syntax tree of one of the user's modules."""

    kind = "module"

    def _of_file(self, path: str) -> str:
        return syntax_hash(Path(path).read_bytes())

    def affected_by(self, changes: ChangedPaths) -> Iterable[str]:
        return (path for path in changes.at(self.name) if changes.alters(path, syntax_hash))


class ConfigRead(ContentRead):
    """The parsed value of a config file. Observing a bad one raises UsageError."""

    kind = "config"

    def observe_at(self, path: str) -> str:
        from modelmake.core.inputs.config.load import load_config

        return literal(load_config(Path(path), self.name))

    def affected_by(self, changes: ChangedPaths) -> Iterable[str]:
        from modelmake.core.inputs.config.load import load_config

        def value(data: bytes) -> str:
            return literal(load_config(Path(self.name), self.name, data))

        return (path for path in changes.at(self.name) if changes.alters(path, value))

    def is_harmless(self, root: str) -> bool:
        return False


class GlobRead(Read):
    """The hash of the list of files that a declared folder or glob stands for."""

    kind = "matches"

    def observe(self, snapshot: Snapshot) -> str:
        return hash_json([ExistsRead.of(self.name).observe(snapshot), snapshot.files(self.name)])

    def affected_by(self, changes: ChangedPaths) -> Iterable[str]:
        return changes.matching(self.name)

    def paths(self) -> Iterable[str]:
        return re.split(r"[*?\[]", self.name)[:1]


class RelativeRead(Read):
    """The companion of a read outside the workspace: the same read, at the same place relative to this one.

    Code may have reached the path from its own `__file__`, and would then read another file in another
    clone. Its parts are the original read and the relative path. Its value is "" unless the two differ.
    """

    kind = "twin"

    def _reads(self) -> tuple[Read, Read]:
        original, relative = self.parts
        kind = KINDS[original.partition(":")[0]]
        return kind(original), kind.of(relative)

    def observe(self, snapshot: Snapshot) -> str:
        original, relative = (read.value(snapshot) for read in self._reads())
        return "" if relative in (MISSING, original) else relative

    def describe_change(self, old: str, new: str) -> str:
        return f"{self.parts[1]} changed"

    def affected_by(self, changes: ChangedPaths) -> Iterable[str]:
        return self._reads()[1].affected_by(changes)

    def is_harmless(self, root: str) -> bool:
        return all(isinstance(read, PathRead) and read.is_harmless(root) for read in self._reads())
