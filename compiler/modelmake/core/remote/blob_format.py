"""The remote's format for bundles and blobs: blobs are joined into packs, and packs are cut into parts."""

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
"""The exceptions that parsing a document of the wrong shape can raise."""


class RemotePart(NamedTuple):
    """One object under `data/`, named by its SHA-256 where entries are signed, and else by its xxh3."""

    digest: str
    size: int

    @classmethod
    def of(cls, data: bytes, *, sha256: bool) -> "RemotePart":
        return cls(hashlib.sha256(data).hexdigest() if sha256 else hash_bytes(data), len(data))

    def matches(self, data: bytes) -> bool:
        return self == RemotePart.of(data, sha256=len(self.digest) == 64)


class Pack(NamedTuple):
    """Blobs as the remote stores them: many small ones in one part, or one large one in many parts."""

    parts: tuple[RemotePart, ...]
    blobs: tuple[Blob, ...]

    def __hash__(self) -> int:
        # A pack is looked up once for each of its blobs, and may have thousands.
        return hash(self.parts)


@dataclass(frozen=True)
class PackedBundles:
    """Some bundles, and the packs that hold their blobs. Stored documents call the packs "crates"."""

    bundles: Mapping[str, bytes]
    """Each bundle's encoding, by its hash."""
    packs: tuple[Pack, ...]

    def to_json(self) -> dict[str, Any]:
        return {"bundles": [encoded.decode() for encoded in self.bundles.values()], "crates": self.packs}

    @classmethod
    def from_json(cls, document: Any) -> "PackedBundles":
        """Parse a document. Raises one of MALFORMED if a blob is in no pack, or a file name is unsafe."""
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


def part_from(document: Any, largest: int) -> RemotePart:
    part = RemotePart(*document)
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
