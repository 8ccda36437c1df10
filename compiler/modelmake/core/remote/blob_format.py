"""How bundles are described to another machine: their encodings, and where the remote has their blobs."""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from modelmake.core.base.hashing import hash_bytes
from modelmake.core.store.blobs import stays_inside
from modelmake.core.store.bundle import Blob, Bundle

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


class Pack(NamedTuple):
    """Its parts, joined, are its blobs, joined: one part packs many small blobs, or many hold a large one."""

    parts: tuple[Part, ...]
    blobs: tuple[Blob, ...]


@dataclass(frozen=True)
class PackedBundles:
    bundles: Mapping[str, bytes]
    """The encoding of each, by its hash."""
    packs: tuple[Pack, ...]

    def to_json(self) -> dict[str, Any]:
        return {"bundles": [encoded.decode() for encoded in self.bundles.values()], "crates": self.packs}

    @classmethod
    def from_json(cls, document: Any) -> "PackedBundles":
        """Raises one of MALFORMED unless it is complete, and every name in it is harmless."""
        packs = tuple(
            Pack(tuple(part_from(part, PART_SIZE) for part in parts), tuple(map(_blob, blobs)))
            for parts, blobs in document["crates"]
        )
        for pack in packs:
            require(pack.parts and 1 in (len(pack.parts), len(pack.blobs)))
            require(sum(part.size for part in pack.parts) == sum(blob.size for blob in pack.blobs))
        held = {blob for pack in packs for blob in pack.blobs}
        bundles = {hash_bytes(encoded): encoded for encoded in map(str.encode, document["bundles"])}
        for bundle in map(Bundle.decode, bundles.values()):
            require(isinstance(bundle.data, dict) and bundle.blobs() <= held)
            require(all(map(stays_inside, bundle.files)))
        return cls(bundles, packs)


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
