"""A snapshot: the values of reads at one moment."""

import json
from collections.abc import Mapping
from functools import cached_property

from modelmake.core.base.paths import matching_files, workspace_path
from modelmake.core.inputs.module_paths import Locator
from modelmake.core.inputs.packages import installed
from modelmake.core.settings.context import Context
from modelmake.core.store.index import Index


class Snapshot:
    """Holds the value of each read from when it was first observed. `Read.value` fills it."""

    def __init__(self, context: Context, index: Index, first: "Snapshot | None" = None) -> None:
        self.context = context
        self.index = index
        self.first = first or self
        """The snapshot that the build began with."""
        self.root = str(context.root)
        self.values: dict[str, str] = {}
        self.stamps: dict[str, str] = {}
        """The stamp that each file had when it was first read."""
        self.packages = installed()
        self.locator = Locator(context.root)
        self._matches: dict[str, list[str]] = {}

    def renewed(self) -> "Snapshot":
        """A later snapshot of the same build, which sees the files as they are now."""
        return Snapshot(self.context, self.index, self.first)

    def adopt(self, values: Mapping[str, str]) -> list[str]:
        """Take over values that were observed later, and return the reads that already had another."""
        return [read for read, value in values.items() if self.values.setdefault(read, value) != value]

    def files(self, pattern: str) -> list[str]:
        """The files that a path or glob matches, in the build folder or the store only if it names them."""
        if pattern not in self._matches:
            root, folders = self.context.root, (self.context.build_folder, self.context.store_folder)
            own = (workspace_path(root, folder) + "/" for folder in folders)
            hidden = tuple(folder for folder in own if not (pattern + "/").startswith(folder))
            self._matches[pattern] = [f for f in matching_files(root, pattern) if not f.startswith(hidden)]
        return self._matches[pattern]

    @cached_property
    def owners(self) -> dict[str, list[str]]:
        """`Packages.owners`, remembered in the index."""
        text = self.index.derived("owners:", self.packages.stamp, lambda: json.dumps(self.packages.owners))
        return dict(json.loads(text))
