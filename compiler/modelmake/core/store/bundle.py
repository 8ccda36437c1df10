"""A bundle: the stored files of one of an action's outputs, and a little JSON about them."""

import json
from binascii import a2b_base64, b2a_base64
from collections.abc import Mapping
from dataclasses import field
from typing import Any, NamedTuple

from modelmake.core.base.errors import StageError, suggest
from modelmake.core.base.frozen import frozen
from modelmake.core.base.hashing import encode, hash_json


class Blob(NamedTuple):
    """Bytes in the store, named by their hash."""

    hash: str
    size: int


class StoredFile(NamedTuple):
    """A file as pieces to concatenate, so that many files can share one large blob.

    A piece too short to be worth a blob of its own is given as bytes.
    """

    pieces: tuple[Blob | bytes, ...]
    executable: bool = False

    @property
    def size(self) -> int:
        return sum(piece.size if isinstance(piece, Blob) else len(piece) for piece in self.pieces)


EMPTY_FOLDER = StoredFile(())
"""What a bundle holds for an empty folder, under a name that ends in "/", as in a zip or tar file."""


@frozen
class Bundle:
    """One output of an action. Its consumers are keyed on the hash of its encoding.

    Every blob that a consumer needs must be reachable from `files`: the store does not look in `data`.
    """

    files: Mapping[str, StoredFile] = field(default_factory=dict)
    data: Mapping[str, Any] = field(default_factory=dict)

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files.values())

    def blobs(self) -> set[Blob]:
        return {piece for file in self.files.values() for piece in file.pieces if isinstance(piece, Blob)}

    def subset(self, member: str) -> "Bundle":
        """The file `member`, or the files in that folder. With "" it is all the files."""
        files = {n: f for n, f in self.files.items() if not member or f"{n}/".startswith(f"{member}/")}
        if member and not files:
            listed = f" It has: {', '.join(list(self.files)[:10]) or 'nothing'}."
            raise StageError(f'has no file "{member}".{suggest(member, self.files) or listed}')
        return Bundle(files)

    def member(self, name: str) -> tuple[StoredFile | None, Any]:
        """All that the bundle holds under one name, in `files` and in `data`."""
        return self.files.get(name), self.data.get(name)

    def member_hash(self, name: str) -> str:
        file, data = self.member(name)
        return hash_json([file and _encode_file(file), data])

    def encode(self) -> bytes:
        files = {name: _encode_file(file) for name, file in self.files.items()}
        return encode({"files": files, "data": self.data})

    @classmethod
    def decode(cls, encoded: bytes) -> "Bundle":
        document = json.loads(encoded)
        return cls({name: _decode_file(file) for name, file in document["files"].items()}, document["data"])


def _encode_file(file: StoredFile) -> dict[str, Any]:
    pieces = [p if isinstance(p, Blob) else b2a_base64(p, newline=False).decode() for p in file.pieces]
    return {"pieces": pieces, "executable": True} if file.executable else {"pieces": pieces}


def _decode_file(file: dict[str, Any]) -> StoredFile:
    pieces = tuple(a2b_base64(p) if isinstance(p, str) else Blob(*p) for p in file["pieces"])
    return StoredFile(pieces, file.get("executable", False))
