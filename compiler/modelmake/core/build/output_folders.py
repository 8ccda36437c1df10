"""The folders under `build/`: reading what one holds, and writing or removing it whole."""

import os
import stat
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any, TypeAlias

from modelmake.core.base.errors import StageError
from modelmake.core.base.hashing import hash_bytes, hash_file
from modelmake.core.base.locks import locked
from modelmake.core.base.paths import entries_under, files_under, workspace_path
from modelmake.core.base.scratch import Scratch, remove
from modelmake.core.base.stamps import backdated_stamp, settled_stamp, stamp
from modelmake.core.build.manifest import MANIFEST, read_manifest
from modelmake.core.graph.target import TargetNode
from modelmake.core.inputs.outputs import has_own_manifest
from modelmake.core.settings.context import Context
from modelmake.core.store.blobs import Store
from modelmake.core.store.index import Index

Files: TypeAlias = dict[str, dict[str, Any]]
"""The `size` and `hash` of each file, as in the manifest."""


class OutputFolders:
    """The targets' folders, each known by its target's name."""

    def __init__(self, context: Context, store: Store, index: Index) -> None:
        self._context = context
        self._store = store
        self._index = index
        self._moved_aside = context.state_folder / "replaced"
        self._guard = threading.Lock()
        self._scratch = Scratch(context.state_folder / "tmp")
        self._removals: list[threading.Thread] = []

    def folder(self, target: str) -> Path:
        return self._context.build_folder / target

    def path(self, target: TargetNode, first_file: str) -> Path:
        """A model's file, or any other target's folder."""
        return self.folder(f"{target.name}/{first_file}" if target.is_model else target.name)

    def label(self, target: str) -> str:
        return workspace_path(self._context.root, self.folder(target))

    def files(self, target: str, bundle: str) -> Files | None:
        """The files in the target's folder, if it holds exactly what `bundle` does, and the manifest."""
        entry = self._index.output(target)
        if not isinstance(entry, dict) or entry.get("bundle") != bundle or self.folder(target).is_symlink():
            return None
        files: Files = entry["files"]
        try:
            if _layout(self.folder(target)) != entry.get("layout"):
                return None
        except OSError:
            return None
        return files if all(self._hash(target, name) == files[name]["hash"] for name in files) else None

    def has_manifest(self, target: str, manifest: bytes) -> bool:
        return self._hash(target, MANIFEST) == hash_bytes(manifest)

    def write(self, target: str, bundle: str, manifest: Callable[[Files], bytes]) -> Files:
        """Replace a target's folder by the files of `bundle`, and the manifest that is rendered for them."""
        from modelmake.core.build.atomic_swap import swap

        stored = self._store.bundle(bundle).files
        staged = self._scratch.new()
        try:
            hashes = self._store.extract(stored, staged)
            files = {name: {"size": stored[name].size, "hash": hashes[name]} for name in hashes}
            # It is read back, since some file systems keep no executable bit.
            layout = _layout(staged)
            (staged / MANIFEST).write_bytes(text := manifest(files))
            stamps = {name: backdated_stamp(f"{staged}/{name}") for name in (*hashes, MANIFEST)}
            with self._exclusive():
                previous = self._replaced(target, bundle)
                self._make_way(target)
                swap(staged, target, self._context.build_folder, self._moved_aside)
        except BaseException:
            remove(staged)
            raise
        if staged.exists():
            # It now holds the old files. Freeing them takes as long as writing the new ones did.
            (removal := threading.Thread(target=remove, args=(staged,))).start()
            with self._guard:
                self._removals = [*filter(threading.Thread.is_alive, self._removals), removal]
        for name, value in (hashes | {MANIFEST: hash_bytes(text)}).items():
            self._index.remember(f"output:{target}/{name}", stamps[name], value)
        self._index.save_output(
            target, {"bundle": bundle, "files": files, "layout": layout, "previous": previous}
        )
        self._index.flush()
        return files

    def published(self, target: str) -> tuple[str | None, dict[str, Any] | None]:
        """The bundle in a target's folder, and the `bundle` and the `manifest` of the one before it."""
        entry = self._index.output(target)
        return (entry.get("bundle"), entry.get("previous")) if isinstance(entry, dict) else (None, None)

    def write_manifest(self, target: str, bundle: str, manifest: bytes) -> bool:
        """Replace only the manifest. False if another build has just replaced the other files."""
        staged = self._scratch.new()
        staged.write_bytes(manifest)
        with self._exclusive():
            if intact := self.files(target, bundle) is not None:
                staged.replace(self.folder(target) / MANIFEST)
        return intact

    def made(self, below: str = "") -> Iterator[str]:
        """The targets that have a folder, whether or not they are still declared."""
        try:
            names = sorted(e.name for e in os.scandir(self.folder(below)) if e.is_dir(follow_symlinks=False))
        except OSError:
            return
        for target in (os.path.join(below, name) for name in names):
            if self.is_ours(target):
                yield target
            elif self.folder(target) != self._context.state_folder:
                yield from self.made(target)

    def is_ours(self, target: str) -> bool:
        """Whether modelmake made the target's folder, and so may replace it."""
        folder = self.folder(target)
        if folder.is_symlink() or not folder.is_dir():
            return False
        if manifest := read_manifest(folder):
            return manifest.get("target") == target
        # With the manifest lost, it is ours if it holds all that we put there, or nothing else.
        if not isinstance(entry := self._index.output(target), dict):
            return has_own_manifest(folder)
        present, written = set(files_under(folder, skip=())) - {MANIFEST}, set(entry["files"])
        return present <= written or present >= written

    def is_removable(self, target: str) -> bool:
        """Whether modelmake is known to have written the folder. Names of files alone do not show that."""
        folder = self.folder(target)
        if not self.is_ours(target):
            return False
        if read_manifest(folder) or has_own_manifest(folder):
            return True
        written, present = self._index.output(target)["files"], set(files_under(folder, skip=())) - {MANIFEST}
        return bool(present) and all(
            name in written and self._hash(target, name) == written[name]["hash"] for name in present
        )

    def written_below(self, folder: str) -> list[str]:
        """The targets below a folder that this checkout remembers having written."""
        return self._index.outputs_below(folder)

    def remove(self, target: str) -> bool:
        """Remove the target's folder, if modelmake made it."""
        if not self.is_removable(target):
            return False
        with self._exclusive():
            self._discard(target)
        return True

    def repair(self) -> None:
        """Put back a folder that a crash left moved aside."""
        with suppress(OSError):
            if os.listdir(self._moved_aside):
                from modelmake.core.build.atomic_swap import repair

                with self._exclusive():
                    repair(self._context.build_folder, self._moved_aside)

    def close(self) -> None:
        for removal in self._removals:
            removal.join()
        self._scratch.close()

    def _replaced(self, target: str, bundle: str) -> dict[str, Any] | None:
        """The bundle and the manifest that become the previous ones, once `bundle` is in the folder."""
        present, previous = self.published(target)
        if present in (None, bundle):
            return previous
        return {"bundle": present, "manifest": read_manifest(self.folder(target))}

    def _discard(self, target: str) -> None:
        from modelmake.core.build.atomic_swap import discard

        discard(self.folder(target), self._scratch.new())
        self._index.drop_output(target)
        with suppress(OSError):
            for above in Path(target).parents[:-1]:
                self.folder(str(above)).rmdir()

    def _make_way(self, target: str) -> None:
        """Remove outputs that are in a target's way: a target may have become a project, or the reverse."""
        for above in map(str, Path(target).parents[:-1]):
            if self.is_ours(above):
                self._discard(above)
        folder = self.folder(target)
        if self.is_ours(target):
            return
        if not folder.is_symlink():
            for inner in list(self.made(target)):
                self._discard(inner)
        is_empty = folder.is_dir() and not folder.is_symlink() and not os.listdir(folder)
        if os.path.lexists(folder) and not is_empty:
            raise StageError(
                f"{self.label(target)} is in the way, and modelmake did not make it.\n"
                "Move it, rename the target, or set build_dir in [tool.modelmake]."
            )

    def _hash(self, target: str, name: str) -> str | None:
        path, memo = f"{self._context.build_folder}/{target}/{name}", f"output:{target}/{name}"
        try:
            known = self._index.memo(memo, stamp(path))
            return known or self._index.derived(memo, settled_stamp(path), lambda: hash_file(path))
        except OSError:
            return None

    def _exclusive(self) -> AbstractContextManager[None]:
        return locked(self._context.state_folder / "outputs.lock")


def _layout(folder: Path) -> dict[str, bool]:
    """The files and the empty folders in `folder`, less the manifest, and whether each is executable."""
    names = (name for name in entries_under(folder, skip=()) if name != MANIFEST)
    return {name: bool(os.stat(f"{folder}/{name}").st_mode & stat.S_IXUSR) for name in names}
