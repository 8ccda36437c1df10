"""A tensor of a checkpoint that is not read yet."""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache, partial
from math import prod
from pathlib import Path
from typing import BinaryIO

import ml_dtypes  # noqa: F401  (teaches numpy the names of bfloat16 and its kin)
import numpy as np

from modelmake.core.base.hashing import CHUNK


class Unreadable(Exception):
    """A file is not what its format demands. The text completes a sentence that starts with its name."""


@dataclass(frozen=True)
class LazyTensor:
    dtype: str
    shape: tuple[int, ...]
    chunks: Callable[[], Iterable[bytes]]
    """Reads the bytes in row-major, little-endian order, in pieces of whole elements."""
    itemsize: int | None = None
    """The bytes in an element, for a dtype that numpy may not have."""
    is_range: bool = False
    """Whether its bytes are a range of a file. Any other reader is for one thread at a time."""

    @property
    def size(self) -> int:
        return prod(self.shape) * (self.itemsize or np.dtype(self.dtype).itemsize)

    @classmethod
    def in_file(cls, path: Path, offset: int, dtype: str, shape: Iterable[int]) -> "LazyTensor":
        shape = tuple(shape)
        size = prod(shape) * np.dtype(dtype).itemsize
        return cls(dtype, shape, partial(read_range, path, offset, size), is_range=True)


def read_range(path: Path, offset: int, size: int) -> Iterator[bytes]:
    """Yield `size` of a file's bytes from `offset`. A short file yields fewer."""
    file, end = opened(path), offset + size
    while chunk := os.pread(file.fileno(), min(CHUNK, end - offset), offset):
        offset += len(chunk)
        yield chunk


@lru_cache(maxsize=1)
def opened(path: Path) -> BinaryIO:
    """The file that is being read. It is kept, since a tracked `open` costs more than a small tensor does."""
    return path.open("rb", buffering=0)


def array_chunks(array: np.ndarray) -> Iterator[bytes]:
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="))
    raw = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    for start in range(0, raw.size, CHUNK):
        yield raw[start : start + CHUNK].tobytes()


def truncated(detail: str) -> Unreadable:
    return Unreadable(f"is truncated or damaged: {detail}.\nCopy, download or save it again.")
