"""A tensor of a checkpoint that is not read yet."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from math import prod
from pathlib import Path

import ml_dtypes  # noqa: F401  (teaches numpy the names of bfloat16 and its kin)
import numpy as np

from modelmake.core.base.hashing import CHUNK, read_chunks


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

    @property
    def size(self) -> int:
        return prod(self.shape) * (self.itemsize or np.dtype(self.dtype).itemsize)

    @classmethod
    def in_file(cls, path: Path, offset: int, dtype: str, shape: Iterable[int]) -> "LazyTensor":
        shape = tuple(shape)
        return cls(dtype, shape, partial(read_chunks, path, offset, prod(shape) * np.dtype(dtype).itemsize))


def array_chunks(array: np.ndarray) -> Iterator[bytes]:
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="))
    raw = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    for start in range(0, raw.size, CHUNK):
        yield raw[start : start + CHUNK].tobytes()


def truncated(detail: str) -> Unreadable:
    return Unreadable(f"is truncated or damaged: {detail}.\nCopy, download or save it again.")
