"""SHA-256, which publishers and the lock file use to name a file's content."""

import hashlib
from pathlib import Path

from modelmake.core.base.errors import StageError


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def check_sha256(path: Path, label: str, expected: str) -> None:
    if (found := sha256_of(path)) != expected:
        raise StageError(
            f"{label} does not have the SHA-256 that the rule gives.\n"
            f"  expected {expected}\n  found    {found}\n"
            "If the file was meant to change, update sha256=."
        )
