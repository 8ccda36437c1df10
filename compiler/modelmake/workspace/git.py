"""Asks git what has changed in the working tree since it parted from another revision."""

import io
import os
import subprocess
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from modelmake.core.base.errors import UsageError

LINK = 0o120000
MAX_BYTES = 16 << 20
"""The largest file whose earlier content is fetched. Larger ones are weights and data."""


class Entry(NamedTuple):
    """A file, a link or a submodule in a commit."""

    mode: int
    object_name: str


class Branch:
    """The working tree at `folder`, against the merge base of `revision` and HEAD."""

    def __init__(self, folder: Path, revision: str) -> None:
        top = _git(folder, "rev-parse", "--show-toplevel")
        if top.returncode:
            raise UsageError(
                f"git cannot tell what changed in {folder}: {_said(top)}\nName the changed paths."
            )
        self.top = Path(os.fsdecode(top.stdout.removesuffix(b"\n")))
        commit = _git(
            folder, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}"
        )
        if commit.returncode:
            raise UsageError(
                f'git knows no revision "{revision}".\n'
                'Check the name. In CI, fetch that branch with its history, and name it as "origin/main".'
            )
        base = _git(folder, "merge-base", commit.stdout.decode().strip(), "HEAD")
        if base.returncode:
            raise UsageError(
                f'"{revision}" and HEAD have no commit in common here.\n'
                "If this clone is shallow, run `git fetch --unshallow`."
            )
        self._base = base.stdout.decode().strip()
        self._earlier: dict[str, bytes | None] = {}

    def changes(self) -> tuple[list[str], list[str]]:
        """The paths that were added or deleted, as a renamed file's two are, and those that were edited."""
        words = self._words(
            "diff", "--name-status", "--no-renames", "--ignore-submodules=none", self._base, "--"
        )
        statuses = dict(zip(words[1::2], words[::2], strict=True))
        statuses |= dict.fromkeys(self._words("ls-files", "--others", "--exclude-standard"), "A")
        paths = {str(self.top / name): status for name, status in statuses.items()}
        # An edited folder is a submodule or a link, and anything in it may be new.
        edited = {path: None for path, status in paths.items() if status == "M" and not os.path.isdir(path)}
        return [path for path in paths if path not in edited], list(edited)

    @cached_property
    def files_at_base(self) -> dict[str, Entry]:
        """The files of the merge base, by their names in the repository."""
        lines = (line.split("\t", 1) for line in self._words("ls-tree", "-r", self._base))
        return {name: Entry(int(about.split()[0], 8), about.split()[2]) for about, name in lines}

    def earlier(self, path: str) -> bytes | None:
        """A file's content at the merge base, which is empty if there was none. None if it cannot be had."""
        name = os.path.relpath(path, self.top)
        if name not in self.files_at_base:
            return b""
        if name not in self._earlier:
            self._earlier[name] = (
                None if self.files_at_base[name].mode == LINK else self.contents([name]).get(name)
            )
        return self._earlier[name]

    def contents(self, names: Iterable[str]) -> dict[str, bytes]:
        """The content of files of the merge base. Large ones are left out, and those that the clone lacks."""
        objects = {name: self.files_at_base[name].object_name for name in names}
        found = (
            line.split() for line in self._batch("--batch-check", objects.values()).decode().splitlines()
        )
        small = [words[0] for words in found if words[1] == "blob" and int(words[2]) <= MAX_BYTES]
        stream, blobs = io.BytesIO(self._batch("--batch", small)), {}
        while words := stream.readline().decode().split():
            blobs[words[0]] = stream.read(int(words[2]) + 1)[:-1]
        return {name: blobs[blob] for name, blob in objects.items() if blob in blobs}

    def _batch(self, flag: str, objects: Iterable[str]) -> bytes:
        done = _git(self.top, "cat-file", flag, given="".join(f"{name}\n" for name in objects).encode())
        return b"" if done.returncode else done.stdout

    def _words(self, command: str, *arguments: str) -> list[str]:
        done = _git(self.top, command, "-z", *arguments)
        if done.returncode:
            raise UsageError(f"git {command} failed: {_said(done)}")
        return [os.fsdecode(word) for word in done.stdout.split(b"\0")[:-1]]


def _git(folder: Path, *arguments: str, given: bytes = b"") -> subprocess.CompletedProcess[bytes]:
    try:
        return subprocess.run(["git", *arguments], cwd=folder, input=given, capture_output=True, check=False)
    except FileNotFoundError:
        raise UsageError("git is not installed.\nInstall it, or name the changed paths.") from None


def _said(done: subprocess.CompletedProcess[bytes]) -> str:
    return done.stderr.decode(errors="replace").strip().removeprefix("fatal: ")
