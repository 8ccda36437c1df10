"""The world as one pass of a build sees it: each read is observed once, and then keeps its value."""

import json
import os
import sys
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property

from modelmake.core.base.hashing import hash_bytes, hash_file, hash_json
from modelmake.core.base.paths import files_under, matching_files, workspace_path
from modelmake.core.base.stamps import settled_stamp, stamp
from modelmake.core.inputs.module_paths import BASE, OWN_FOLDER, Locator, is_site_path
from modelmake.core.inputs.packages import installed
from modelmake.core.inputs.reads import MISSING, observe, parts_of
from modelmake.core.settings.context import Context
from modelmake.core.store.index import Index


class Snapshot:
    def __init__(self, context: Context, index: Index) -> None:
        self.context = context
        self.values: dict[str, str] = {}
        self.stamps: dict[str, str] = {}
        """The stamp that each file had when it was first read."""
        self.packages = installed()
        self._index = index
        self._root = str(context.root)
        self._matches: dict[str, list[str]] = {}
        self._locator = Locator(context.root)

    def value(self, read: str) -> str:
        """The value of any kind of read but `member`, which only its action can tell."""
        if read not in self.values:
            # A build adds pins as it goes, so these alone do not keep their values.
            if read.startswith("pin:"):
                return self.context.pins.get(read.removeprefix("pin:")) or ""
            self.values.setdefault(read, self._observe(read))
        return self.values[read]

    def adopt(self, values: Mapping[str, str]) -> list[str]:
        """Take over values that were observed later, and return the reads that had another one here."""
        return [read for read, value in values.items() if self.values.setdefault(read, value) != value]

    def files(self, pattern: str) -> list[str]:
        """The files that a path or glob stands for. Our own folders count only if it points into them."""
        if pattern not in self._matches:
            root = self.context.root
            own = (
                workspace_path(root, f) + "/" for f in (self.context.build_folder, self.context.store_folder)
            )
            hidden = tuple(folder for folder in own if not (pattern + "/").startswith(folder))
            self._matches[pattern] = [f for f in matching_files(root, pattern) if not f.startswith(hidden)]
        return self._matches[pattern]

    def package_reads(self, modules: Iterable[str]) -> set[str]:
        """The reads that stand for having imported these top-level modules."""
        reads: set[str] = set()
        for module in set(modules) - {"modelmake"}:
            if owners := self._owners.get(module):
                reads.update(f"package:{owner}" for owner in owners)
            elif self._loose_path(module):
                reads.add(f"loose:{module}")
        return reads

    @cached_property
    def _owners(self) -> dict[str, list[str]]:
        packages = self.packages
        return dict(
            json.loads(self._index.derived("owners:", packages.stamp, lambda: json.dumps(packages.owners())))
        )

    def _observe(self, read: str) -> str:
        kind, _, name = read.partition(":")
        environment = self.context.environment
        match kind:
            case "file" | "module":
                return self._through_index(read, name, lambda path: observe(kind, path))
            case "config":
                return self._through_index(read, name, lambda _: self._config(name))
            case "matches":
                return hash_json([observe("exists", os.path.join(self._root, name)), self.files(name)])
            case "package":
                return "ignored" if name in self.context.ignore_packages else self.packages.version(name)
            case "import":
                return self._locator.describe(*parts_of(read))
            case "env":
                return hash_json(environment[name]) if name in environment else MISSING
            case "environment":
                return hash_json(sorted(environment.items()))
            case "python":
                return "{}.{}".format(*sys.version_info)
            case "machine":
                from modelmake.core.inputs.machine import describe

                return describe(name, environment)
            case "modelmake":
                return self._code(read, OWN_FOLDER)
            case "loose":
                return self._code(read, path) if (path := self._loose_path(name)) else MISSING
            case "twin":
                original, relative = parts_of(read)
                value = self.value(f"{original.partition(':')[0]}:{relative}")
                return "" if value in (MISSING, self.value(original)) else value
            case "exists" | "link" | "listing" | "size":
                return observe(kind, os.path.join(self.context.root, name))
        # A later release recorded it, so that record cannot be used here.
        return "unknown"

    def _through_index(self, read: str, name: str, compute: Callable[[str], str]) -> str:
        path = os.path.join(self._root, name)
        # What is parsed from a file also depends on the parser.
        parser = "" if read.startswith("file:") else self.value("python:") + self.value("modelmake:")
        taken = stamp(path)
        value = self._index.memo(read, taken and taken + parser)
        if value is None:
            taken = settled_stamp(path)
            value = compute(path)
            if value != "unreadable":
                self._index.remember(read, taken + parser, value)
        self.stamps.setdefault(name, taken)
        return value

    def _config(self, name: str) -> str:
        from modelmake.core.inputs.config.load import load_config

        return literal(load_config(self.context.root / name, name))

    def _code(self, read: str, place: str) -> str:
        names = [f"/{name}" for name in files_under(place)] if os.path.isdir(place) else [""]
        stamps = hash_json([name + settled_stamp(place + name) for name in names])
        return self._index.derived(read, stamps, lambda: hash_json({n: hash_file(place + n) for n in names}))

    def _loose_path(self, module: str) -> str | None:
        spec = self._locator.find(module, [BASE])
        place = spec and next(iter(spec.submodule_search_locations or ()), spec.origin)
        return place if place and is_site_path(place) else None


def literal(value: object) -> str:
    """Plain data as it stands in a key: readable, so that a change can be explained, unless it is long.

    Unlike JSON, `repr` keeps apart a tuple and a list, and the keys 1 and "1".
    """
    text = repr(value)
    return text if len(text) <= 1 << 16 else "#" + hash_bytes(text.encode(errors="surrogatepass"))
