"""How bundles are described to another machine: their encodings, and where the remote has their blobs."""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from modelmake.core.bundle import Blob, Bundle
from modelmake.core.hashing import hash_bytes
from modelmake.core.store import stays_inside

PART_SIZE = 4 << 20
LARGEST_DOCUMENT = 64 << 20

MALFORMED = (ValueError, TypeError, KeyError, AttributeError, RecursionError)
"""What taking apart a document of the wrong shape can raise."""


class Part(NamedTuple):
    """An object of the remote, named by its SHA-256 where entries are signed, and else by its xxh3."""

    digest: str
    size: int

    @classmethod
    def of(cls, data: bytes, *, strong: bool) -> "Part":
        return cls(hashlib.sha256(data).hexdigest() if strong else hash_bytes(data), len(data))

    def is_of(self, data: bytes) -> bool:
        return self == Part.of(data, strong=len(self.digest) == 64)


class Crate(NamedTuple):
    """Its parts, joined, are its blobs, joined: one part packs many small blobs, or many hold a large one."""

    parts: tuple[Part, ...]
    blobs: tuple[Blob, ...]


@dataclass(frozen=True)
class Parcel:
    bundles: Mapping[str, bytes]
    """The encoding of each, by its hash."""
    crates: tuple[Crate, ...]

    def to_json(self) -> dict[str, Any]:
        return {"bundles": [encoded.decode() for encoded in self.bundles.values()], "crates": self.crates}

    @classmethod
    def from_json(cls, document: Any) -> "Parcel":
        """Raises one of MALFORMED unless it is complete, and every name in it is harmless."""
        crates = tuple(
            Crate(tuple(part_from(part, PART_SIZE) for part in parts), tuple(map(_blob, blobs)))
            for parts, blobs in document["crates"]
        )
        for crate in crates:
            require(crate.parts and 1 in (len(crate.parts), len(crate.blobs)))
            require(sum(part.size for part in crate.parts) == sum(blob.size for blob in crate.blobs))
        held = {blob for crate in crates for blob in crate.blobs}
        bundles = {hash_bytes(encoded): encoded for encoded in map(str.encode, document["bundles"])}
        for bundle in map(Bundle.decode, bundles.values()):
            require(isinstance(bundle.data, dict) and bundle.blobs() <= held)
            require(all(map(stays_inside, bundle.files)))
        return cls(bundles, crates)


def part_from(document: Any, largest: int) -> Part:
    part = Part(*document)
    require(re.fullmatch("([0-9a-f]{32}){1,2}", part.digest) and type(part.size) is int)
    require(0 <= part.size <= largest)
    return part


def require(condition: object) -> None:
    if not condition:
        raise ValueError("malformed entry")


def _blob(document: Any) -> Blob:
    blob = Blob(*document)
    require(re.fullmatch("[0-9a-f]{32}", blob.hash) and type(blob.size) is int and blob.size >= 0)
    return blob
