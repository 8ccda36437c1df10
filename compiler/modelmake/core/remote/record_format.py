"""The remote's documents, each with a checksum and, if there is a key, a signature.

reads/<key>       its read sets, each with the names of the records that were made with it
records/<name>    a record, with the bundles of its outputs and the packs that hold their blobs
latest/<action>   the declared inputs of an action's last upload, only to explain a miss
"""

import hmac
import json
import os
from dataclasses import dataclass
from typing import Any, NamedTuple

from modelmake.core.base.hashing import encode, hash_json
from modelmake.core.inputs.keys import InputValue, InputValues
from modelmake.core.inputs.reads import parse_read
from modelmake.core.inputs.reads.code import PythonRead
from modelmake.core.remote.blob_format import LARGEST_DOCUMENT, PackedBundles, RemotePart, part_from, require
from modelmake.core.remote.client import FORMAT
from modelmake.core.store.records import ReadSet, Record, bounded

_LONGEST_ACTION = 1e9


class UnsignedError(Exception):
    """A document is whole, but was not signed with our key."""


def encode_document(section: str, name: str, body: object, key: str) -> bytes:
    document = {"format": FORMAT, "check": hash_json([section, name, body]), "body": body}
    return encode(document | ({"signature": _signature(section, name, body, key)} if key else {}))


def decode_document(section: str, name: str, data: bytes, key: str) -> Any:
    """The body of a document. Raises UnsignedError, or one of MALFORMED."""
    document = json.loads(data)
    body = document["body"]
    require(document["format"] == FORMAT and document["check"] == hash_json([section, name, body]))
    if key and not hmac.compare_digest(document.get("signature", ""), _signature(section, name, body, key)):
        raise UnsignedError
    return body


def _signature(section: str, name: str, body: object, key: str) -> str:
    return hmac.new(os.fsencode(key), encode([FORMAT, section, name, body]), "sha256").hexdigest()


class ListedReadSet(NamedTuple):
    """One entry in the list of a key's read sets."""

    names: str
    """The hash of its reads, without their values."""
    read_set: RemotePart
    """The object that holds its reads, with the values that the last run saw."""
    records: list[str]


def listed_sets_from(body: Any) -> list[ListedReadSet]:
    return [
        ListedReadSet(str(n), part_from(part, LARGEST_DOCUMENT), list(records)) for n, part, records in body
    ]


@dataclass(frozen=True)
class RemoteRecord:
    """A record as the remote stores it."""

    key: str
    read_set: str
    """The SHA-256 of its read set. A record's name is only an xxh3, for which collisions can be made."""
    record: Record
    packed: PackedBundles

    def to_json(self) -> dict[str, Any]:
        fields = {name: getattr(self.record, name) for name in ("outputs", "notes", "seconds", "warnings")}
        return {"key": self.key, "readings": self.read_set, **fields, **self.packed.to_json()}

    @classmethod
    def from_json(cls, body: Any) -> "RemoteRecord":
        packed, outputs = PackedBundles.from_json(body), _texts(body["outputs"])
        require(outputs and set(outputs.values()) == packed.bundles.keys())
        seconds = body.get("seconds", 0.0)
        require(0 <= seconds <= _LONGEST_ACTION)
        warnings = _warnings(body.get("warnings", []))
        record = Record(outputs, _texts(body["notes"]), lazy=True, seconds=float(seconds), warnings=warnings)
        return cls(str(body["key"]), body["readings"], record, packed)


def inputs_from(body: Any) -> InputValues:
    return {where: InputValue(*map(str, entry)) for where, entry in body.items()}


def public_inputs(inputs: InputValues) -> InputValues:
    """Inputs as they may be uploaded: an argument may hold a password, so it is replaced by its hash."""
    return {
        where: entry._replace(value=f"#{hash_json(entry.value)}") if entry.kind == "data" else entry
        for where, entry in inputs.items()
    }


def read_set_from(document: Any, root: str) -> ReadSet:
    """A read set from the remote. This machine will make those reads, so each must be harmless."""
    read_set = _texts(document)
    require(PythonRead.of() in read_set)
    require(all(parse_read(read).is_harmless(root) for read in read_set))
    return read_set


def _warnings(document: Any) -> tuple[str, ...]:
    require(isinstance(document, list) and all(isinstance(text, str) for text in document))
    require(bounded(document) == tuple(document))
    return tuple(document)


def _texts(document: Any) -> dict[str, str]:
    require(all(isinstance(value, str) for value in document.values()))
    return dict(document)
