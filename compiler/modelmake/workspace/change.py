"""The change that `compile affected` is asked about: some paths, and the work on a branch."""

import os
from collections.abc import Sequence
from pathlib import Path

from modelmake.core.base.errors import UsageError
from modelmake.core.inputs.changed_paths import ChangedPaths
from modelmake.workspace import lockfile
from modelmake.workspace.git import Branch
from modelmake.workspace.workspace import Workspace


class Change(ChangedPaths):
    """All the changed paths. Of those that git found, the earlier content can be had too."""

    def __init__(self, workspace: Workspace, paths: Sequence[Path], branch: Branch | None) -> None:
        root, named = workspace.root, [str(path.absolute()) for path in paths]
        self.branch = branch
        self.named = ChangedPaths(root, named)
        """The paths that the user gave, which may have changed in any way."""
        # Where git is not told to ignore them, our own files would pass for changes.
        own = (f"{workspace.context.build_folder}/", f"{workspace.context.store_folder}/")
        sides = branch.changes() if branch else ([], [])
        self.moved, self.edited = ([path for path in side if not path.startswith(own)] for side in sides)
        """The paths that git found added or deleted, and those that it found edited."""
        is_lock_named = any((root / lockfile.NAME).is_relative_to(path.resolve()) for path in paths)
        pins = None if is_lock_named else _moved_pins(workspace, branch) if branch else set()
        super().__init__(root, [*named, *self.moved], self.edited, pins)

    def earlier(self, path: str) -> bytes | None:
        if self.branch is None or os.path.islink(path) or any(self.named.at(path)):
            return None
        return self.branch.earlier(path)


def _moved_pins(workspace: Workspace, branch: Branch) -> set[str] | None:
    text = branch.earlier(str(workspace.root / lockfile.NAME))
    if text is None:
        return None
    try:
        before = lockfile.parse_pins(text)
    except (UsageError, ValueError):
        before = {}
    return {location for location, _ in before.items() ^ workspace.lock_file.pins.items()}
