"""What the cache of the hub's client knows of a repository, with no request to the hub."""

import hashlib
import json
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TypeAlias

import huggingface_hub as hub
from huggingface_hub import constants, errors
from huggingface_hub.file_download import repo_folder_name

from modelmake.core.base.paths import files_under
from modelmake.core.store.blobs import Store
from modelmake.stages.file_checks.sha256 import sha256_of

Listing: TypeAlias = Mapping[str, str | None]
"""The files of a commit, with the SHA-256 of the large ones."""


class HubCache:
    """One repository's folder in the cache. `kind` is "model", "dataset" or "space"."""

    def __init__(self, name: str, kind: str) -> None:
        self._name, self._kind = name, kind
        self._folder = Path(constants.HF_HUB_CACHE, repo_folder_name(repo_id=name, repo_type=kind))
        self._ours = self._folder / ".modelmake"

    def commit(self, revision: str) -> str | None:
        """The commit that a branch or a tag had when we, or the client, last looked it up."""
        with suppress(OSError, ValueError):
            notes = [folder / "refs" / revision for folder in (self._folder, self._ours)]
            return max(filter(Path.is_file, notes), key=os.path.getmtime).read_text().strip()
        return None

    def save_commit(self, revision: str, commit: str) -> None:
        """Note a revision's commit. In the client's own `refs`, one with no files would count as damage."""
        self._write(self._ours / "refs" / revision, commit)

    def listing(self, commit: str) -> Listing | None:
        """All the files of a commit, if we or the client's `snapshot_download` have listed them before."""
        with suppress(OSError, ValueError, TypeError):
            return dict(json.loads(self._listing_file(commit).read_bytes()))
        with suppress(errors.CachedRepoTreeNotFoundError):
            tree = hub.get_cached_repo_tree(self._name, repo_type=self._kind, revision=commit)
            return dict.fromkeys(entry.path for entry in tree)
        return None

    def save_listing(self, commit: str, listing: Listing) -> None:
        self._write(self._listing_file(commit), json.dumps(listing))

    def files(self, commit: str) -> list[str]:
        """The files of a commit that have been downloaded."""
        snapshot = self._folder / "snapshots" / commit
        return (
            [name for name in files_under(snapshot) if (snapshot / name).is_file()]
            if snapshot.is_dir()
            else []
        )

    def path(self, commit: str, name: str) -> Path | None:
        path = self._folder / "snapshots" / commit / name
        return path if path.is_file() else None

    def _listing_file(self, commit: str) -> Path:
        return self._ours / f"{commit}.json"

    def _write(self, path: Path, text: str) -> None:
        with suppress(OSError):  # A cache that a team shares may be read-only.
            (self._folder / "snapshots").mkdir(parents=True, exist_ok=True)  # `hf cache ls` insists on it.
            Store(self._ours, temporary=self._ours).write(path, text.encode())


def is_intact(path: Path, sha256: str | None) -> bool:
    """Whether a cached file has that SHA-256, or else the hash that its blob is named by.

    The client checks only the size of what it downloads, and trusts whatever its cache holds.
    """
    digest = sha256 or (os.path.basename(os.readlink(path)) if path.is_symlink() else "")
    if re.fullmatch(r"[0-9a-f]{64}", digest):
        return sha256_of(path) == digest
    if re.fullmatch(r"[0-9a-f]{40}", digest):
        header = f"blob {path.stat().st_size}\0".encode()  # This is how git hashes a file.
        with path.open("rb") as file:
            return hashlib.file_digest(file, lambda: hashlib.sha1(header)).hexdigest() == digest
    return True
