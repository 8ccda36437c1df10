"""Casts stored tensors to other dtypes, as torch would. The store remembers the large results."""

from collections.abc import Iterator, Sequence
from functools import cache

import ml_dtypes
import numpy as np

from modelmake.core.base.hashing import hash_file, hash_json
from modelmake.core.store.blobs import Store
from modelmake.core.store.bundle import StoredFile
from modelmake.core.store.memo import recall, remember
from modelmake.runtime.tensors import Array

# Few enough values to stay in the processor's cache. A smaller tensor is cast faster than it is looked up.
_AT_A_TIME = 1 << 16


def cast(raw: bytes, dtypes: Sequence[str]) -> Array:
    """Values of the first of `dtypes`, cast to each of the others in turn."""
    values = np.frombuffer(raw, dtypes[0])
    with np.errstate(over="ignore", invalid="ignore"):
        for dtype in dtypes[1:]:
            # torch reaches the narrow floats by way of float32, and so rounds twice.
            narrow = "float" in dtype and np.dtype(dtype).itemsize < 4
            values = (values.astype(np.float32) if narrow else values).astype(dtype)
    return values


def stored_cast(store: Store, tensor: StoredFile, dtypes: Sequence[str]) -> StoredFile:
    """`cast` from the store to the store. A trace, a link and a check all ask for the same ones.

    A cast depends on nothing that is not in its key, so `--force` does not repeat it.
    """
    step = _AT_A_TIME * np.dtype(dtypes[0]).itemsize
    if tensor.size <= step:
        return store.put(cast(store.read(tensor), dtypes).tobytes())
    key = hash_json([tensor.pieces, list(dtypes), _code()])
    if not (files := recall(store, key)):
        remember(store, key, files := [store.put_stream(_chunks(store, tensor, dtypes, step))])
    return files[0]


def _chunks(store: Store, tensor: StoredFile, dtypes: Sequence[str], step: int) -> Iterator[bytes]:
    with store.checked_path(tensor).open("rb") as file:
        while raw := file.read(step):
            yield cast(raw, dtypes).tobytes()


@cache
def _code() -> list[str]:
    return [hash_file(__file__), np.__version__, ml_dtypes.__version__]
