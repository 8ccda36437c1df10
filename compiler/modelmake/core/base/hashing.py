"""Hashes bytes, files and JSON with xxh3-128, as 32 hexadecimal digits."""

import json
import os
from collections.abc import Iterator
from typing import TypeAlias

from xxhash import xxh3_128, xxh3_128_hexdigest

Buffer: TypeAlias = bytes | bytearray | memoryview
StrPath: TypeAlias = str | os.PathLike[str]

# Small enough to stay in the processor's cache between being read, hashed and written.
CHUNK = 1 << 19

MISSING = "missing"
"""Stands for the hash, or other value, of something that does not exist."""

_ENCODER = json.JSONEncoder(separators=(",", ":"))


def hash_bytes(data: Buffer) -> str:
    return xxh3_128_hexdigest(data)


def encode(value: object) -> bytes:
    """Compact JSON, as it is hashed and stored. The order of keys counts."""
    return _ENCODER.encode(value).encode()


def literal(value: object) -> str:
    """Plain data as it stands in a key: readable, so that a change can be explained, or hashed if it is long.

    Unlike JSON, `repr` keeps apart a tuple and a list, and the keys 1 and "1".
    """
    text = repr(value)
    return text if len(text) <= 1 << 16 else "#" + hash_bytes(text.encode(errors="surrogatepass"))


def hash_json(value: object) -> str:
    return hash_bytes(encode(value))


def read_chunks(path: StrPath | int, offset: int = 0, size: int | None = None) -> Iterator[bytes]:
    """Yield a file's bytes, or `size` of them from `offset`. A short file yields fewer.

    A descriptor that is given in place of a path is closed.
    """
    with open(path, "rb", buffering=0) as file:
        file.seek(offset)
        while chunk := file.read(CHUNK if size is None else min(CHUNK, size)):
            yield chunk
            if size is not None:
                size -= len(chunk)


def hash_file(path: StrPath | int) -> str:
    hasher = xxh3_128()
    for chunk in read_chunks(path):
        hasher.update(chunk)
    return hasher.hexdigest()
