"""Reads of what installed packages say about themselves."""

import os
from collections.abc import Iterator
from contextlib import suppress

from modelmake.core.base.hashing import MISSING, hash_file, hash_json
from modelmake.core.base.paths import is_plain
from modelmake.core.base.stamps import stamp
from modelmake.core.inputs.reads.base import PathlessRead
from modelmake.core.inputs.snapshot import Snapshot


class MetadataRead(PathlessRead):
    """The hash of one file of a package's metadata. Its parts are the package and the file's name."""

    kind = "metadata"

    def observe(self, snapshot: Snapshot) -> str:
        package, name = self.parts
        if package in snapshot.context.ignore_packages:
            return "ignored"
        with suppress(KeyError, OSError):
            return hash_file(os.path.join(snapshot.packages.folders[package], name))
        return MISSING

    def describe_change(self, old: str, new: str) -> str:
        return f"the metadata of {self.parts[0]} changed"

    def is_harmless(self, root: str) -> bool:
        package, name = self.parts
        return isinstance(package, str) and is_plain(name)


class EntryPointsRead(PathlessRead):
    """The hash of the installed entry points of a group, or with no name of all groups."""

    kind = "entry-points"

    def observe(self, snapshot: Snapshot) -> str:
        files = [f"{folder}/entry_points.txt" for folder in snapshot.packages.folders.values()]
        stamps = hash_json([stamp(file) for file in files])
        return snapshot.index.derived(self, stamps, lambda: hash_json(sorted(self._entries(files))))

    def _entries(self, files: list[str]) -> Iterator[tuple[str, str]]:
        for path in files:
            with suppress(OSError), open(path, encoding="utf-8", errors="replace") as file:
                group = ""
                for line in filter(None, map(str.strip, file)):
                    if line.startswith("["):
                        group = line.strip("[]")
                    elif self.name in ("", group):
                        yield group, line

    def describe_change(self, old: str, new: str) -> str:
        group = f" of {self.name}" if self.name else ""
        return f"the installed entry points{group} changed"

    def is_harmless(self, root: str) -> bool:
        return True


class PackageListRead(PathlessRead):
    """The hash of the names of all installed packages, for code that lists them. It has no name."""

    kind = "package-list"

    def observe(self, snapshot: Snapshot) -> str:
        return hash_json(sorted(snapshot.packages.folders.keys() - snapshot.context.ignore_packages))

    def describe_change(self, old: str, new: str) -> str:
        return "the set of installed packages changed, and the code lists it"

    def is_harmless(self, root: str) -> bool:
        return True
