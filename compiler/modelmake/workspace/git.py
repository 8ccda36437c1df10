"""Asks git what has changed in the working tree since it parted from another revision."""

import os
import subprocess
from pathlib import Path

from modelmake.core.base.errors import UsageError


class Branch:
    """The working tree at `folder`, against the merge base of `revision` and HEAD."""

    def __init__(self, folder: Path, revision: str) -> None:
        top = _git(folder, "rev-parse", "--show-toplevel")
        if top.returncode:
            raise UsageError(
                f"git cannot tell what changed in {folder}: {_said(top)}\nName the changed paths."
            )
        self._top = Path(os.fsdecode(top.stdout.removesuffix(b"\n")))
        commit = _git(
            folder, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}"
        )
        if commit.returncode:
            raise UsageError(
                f'git knows no revision "{revision}".\n'
                'Check the name. In CI, fetch that branch first, and name it as "origin/main".'
            )
        base = _git(folder, "merge-base", commit.stdout.decode().strip(), "HEAD")
        if base.returncode:
            raise UsageError(
                f'"{revision}" and HEAD have no commit in common here.\n'
                "If this clone is shallow, run `git fetch --unshallow`."
            )
        self._base = base.stdout.decode().strip()

    def changes(self) -> tuple[list[str], list[str]]:
        """The paths that were added or deleted, as a renamed file's two are, and those that were edited."""
        words = self._words(
            "diff", "--name-status", "--no-renames", "--ignore-submodules=none", self._base, "--"
        )
        statuses = dict(zip(words[1::2], words[::2], strict=True))
        statuses |= dict.fromkeys(self._words("ls-files", "--others", "--exclude-standard"), "A")
        paths = {str(self._top / name): status for name, status in statuses.items()}
        # An edited folder is a submodule or a link, and anything in it may be new.
        edited = {path: None for path, status in paths.items() if status == "M" and not os.path.isdir(path)}
        return [path for path in paths if path not in edited], list(edited)

    def earlier(self, path: Path) -> bytes:
        """A file's content at the merge base. It is empty if there was no such file."""
        return _git(path.parent, "cat-file", "blob", f"{self._base}:./{path.name}").stdout

    def _words(self, command: str, *arguments: str) -> list[str]:
        done = _git(self._top, command, "-z", *arguments)
        if done.returncode:
            raise UsageError(f"git {command} failed: {_said(done)}")
        return [os.fsdecode(word) for word in done.stdout.split(b"\0")[:-1]]


def _git(folder: Path, *arguments: str) -> subprocess.CompletedProcess[bytes]:
    try:
        return subprocess.run(["git", *arguments], cwd=folder, capture_output=True, check=False)
    except FileNotFoundError:
        raise UsageError("git is not installed.\nInstall it, or name the changed paths.") from None


def _said(done: subprocess.CompletedProcess[bytes]) -> str:
    return done.stderr.decode(errors="replace").strip().removeprefix("fatal: ")
