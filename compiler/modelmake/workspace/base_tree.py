"""A temporary copy of the repository as it was at the merge base, for its rules files to run in.

A checkout would write every weight again, and lack what git ignores. So only the files that have changed
come from git, and most others are links into the working tree.
"""

import os
import shutil
from collections.abc import Collection, Container, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from modelmake.workspace.git import LINK, MAX_BYTES, Branch, Entry


@contextmanager
def base_tree(branch: Branch, changed: Collection[str], copied: Container[str]) -> Iterator[Path]:
    """The copy's top folder. `changed` are the paths that differ from the merge base.

    Unchanged files in `copied` are not linked, so that `Path(__file__).resolve()` stays in the copy. A file
    that git cannot give, or that is large, is a link to its changed self.
    """
    with TemporaryDirectory(prefix="modelmake-base-") as scratch:
        top = Path(scratch).resolve() / (branch.top.name or "repository")
        files = branch.files_at_base
        contents = branch.contents(name for name in files if f"{branch.top}/{name}" in changed)
        folders = {"": None}
        for name in files:
            while (name := os.path.dirname(name)) not in folders:
                folders[name] = None
        for folder in sorted(folders):
            (top / folder).mkdir()
        for name, entry in files.items():
            source, copy = f"{branch.top}/{name}", f"{top}/{name}"
            if name in contents:
                _write(copy, entry, contents[name])
            elif source in changed:
                os.symlink(source, copy)
            else:
                _mirror(source, copy, is_copied=source in copied)
        # What is left is what git ignores, unless it is new or holds something new.
        new = {*changed, *(str(parent) for path in changed for parent in Path(path).parents)}
        for name in (name for folder in folders for name in _entries(branch.top, folder)):
            if not (name in files or name in folders or f"{branch.top}/{name}" in new):
                _mirror(f"{branch.top}/{name}", f"{top}/{name}", is_copied=False)
        yield top


def _write(path: str, entry: Entry, content: bytes) -> None:
    if entry.mode == LINK:
        os.symlink(os.fsdecode(content), path)
    else:
        Path(path).write_bytes(content)
        os.chmod(path, entry.mode & 0o777)


def _mirror(source: str, copy: str, *, is_copied: bool) -> None:
    """Give the copy what is at `source` now. In a sparse checkout that may be nothing."""
    if os.path.islink(source):
        os.symlink(os.readlink(source), copy)
    elif is_copied and os.path.isfile(source) and os.path.getsize(source) <= MAX_BYTES:
        shutil.copy2(source, copy)
    elif os.path.exists(source):
        os.symlink(source, copy)


def _entries(top: Path, folder: str) -> list[str]:
    with suppress(OSError):
        names = [] if (top / folder).is_symlink() else os.listdir(top / folder)
        return [os.path.join(folder, name) for name in names if name not in (".git", "__pycache__")]
    return []
