"""Reads of installed code, and of where an import leads. `ModuleRead`, in files.py, is the user's code."""

import os
import sys
from collections.abc import Iterable, Iterator
from typing import Self

from modelmake.core.base.hashing import MISSING, hash_file, hash_json
from modelmake.core.base.paths import files_under, is_plain
from modelmake.core.base.stamps import settled_stamp
from modelmake.core.inputs.changed_paths import ChangedPaths
from modelmake.core.inputs.module_paths import BASE, OWN_FOLDER, base_path, is_site_path
from modelmake.core.inputs.reads.base import PathlessRead, Read
from modelmake.core.inputs.snapshot import Snapshot


class PackageRead(PathlessRead):
    """The version of an installed package."""

    kind = "package"

    def observe(self, snapshot: Snapshot) -> str:
        is_ignored = self.name in snapshot.context.ignore_packages
        return "ignored" if is_ignored else snapshot.packages.version(self.name)

    def describe_change(self, old: str, new: str) -> str:
        return f"{self.name or 'Python'} {old} → {new}"

    def is_harmless(self, root: str) -> bool:
        return True


class PythonRead(PackageRead):
    """The interpreter's minor version. It has no name."""

    kind = "python"

    def observe(self, snapshot: Snapshot) -> str:
        return "{}.{}".format(*sys.version_info)


class ModelmakeRead(Read):
    """The hash of one of modelmake's own files, named as in the package: "stages/onnx/link.py".

    With no name it is the hash of them all, which guards what is cheap to work out again. Only the records of
    early releases hold that.
    """

    kind = "modelmake"

    @classmethod
    def at(cls, path: str) -> Self:
        """The read of a file in the package. Compiled code stands for its source."""
        folder, cache, name = os.path.relpath(path, OWN_FOLDER).partition("__pycache__/")
        return cls.of(f"{folder}{name.partition('.')[0]}.py" if cache else folder)

    def observe(self, snapshot: Snapshot) -> str:
        if not self.name:
            return _hash_code(self, OWN_FOLDER, snapshot)
        path = f"{OWN_FOLDER}/{self.name}"
        try:
            return snapshot.index.derived(self, settled_stamp(path), lambda: hash_file(path))
        except OSError:
            return MISSING

    def describe_change(self, old: str, new: str) -> str:
        return f"modelmake's {self.name} changed" if self.name else "modelmake itself changed"

    def affected_by(self, changes: ChangedPaths) -> Iterable[str]:
        return changes.at(f"{OWN_FOLDER}/{self.name}") if self.name else changes.matching(OWN_FOLDER)

    def is_harmless(self, root: str) -> bool:
        return not self.name or is_plain(self.name)


class LooseModuleRead(Read):
    """The hash of a module that lies among the installed ones, but belongs to no package."""

    kind = "loose"

    def path(self, snapshot: Snapshot) -> str | None:
        spec = snapshot.locator.find(self.name, [BASE])
        place = spec and next(iter(spec.submodule_search_locations or ()), spec.origin)
        return place if place and is_site_path(place) else None

    def observe(self, snapshot: Snapshot) -> str:
        return _hash_code(self, path, snapshot) if (path := self.path(snapshot)) else MISSING

    def describe_change(self, old: str, new: str) -> str:
        return f"the installed module {self.name} changed"

    def affected_by(self, changes: ChangedPaths) -> Iterable[str]:
        return filter(is_site_path, changes.paths)

    def is_harmless(self, root: str) -> bool:
        return self.name.isidentifier()


class ImportRead(Read):
    """Where an import finds a module. Its parts are the name and the search path, as `Locator` takes them."""

    kind = "import"

    def observe(self, snapshot: Snapshot) -> str:
        return snapshot.locator.describe(*self.parts)

    def describe_change(self, old: str, new: str) -> str:
        return f"import {self.parts[0]}: {old} → {new}"

    def affected_by(self, changes: ChangedPaths) -> Iterator[str]:
        """The new or deleted files that could make the import find something else."""
        module, search = self.parts
        folders: list[str] = []
        for entry in search:
            folders += base_path() if entry == BASE else [entry]
        for folder in folders:
            for parent, stem in ((folder, module), (f"{folder}/{module}", "__init__")):
                for name, path in changes.entries(parent).items():
                    is_module = name.startswith(f"{stem}.") and name.endswith((".py", ".pyc", ".so"))
                    if is_module or name == stem:
                        yield path

    def paths(self) -> Iterable[str]:
        return list(self.parts[1])

    def is_harmless(self, root: str) -> bool:
        module, search = self.parts
        return isinstance(search, list) and "\0" not in "".join([module, *search])


def module_reads(modules: Iterable[str], snapshot: Snapshot) -> Iterator[Read]:
    """The reads that stand for having imported these installed top-level modules."""
    for module in set(modules) - {"modelmake"}:
        if owners := snapshot.owners.get(module):
            yield from map(PackageRead.of, owners)
        elif (loose := LooseModuleRead.of(module)).path(snapshot):
            yield loose


def _hash_code(read: Read, place: str, snapshot: Snapshot) -> str:
    names = [f"/{name}" for name in files_under(place)] if os.path.isdir(place) else [""]
    stamps = hash_json([name + settled_stamp(place + name) for name in names])
    return snapshot.index.derived(read, stamps, lambda: hash_json({n: hash_file(place + n) for n in names}))
