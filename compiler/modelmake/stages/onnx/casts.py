"""Cuts, joins and casts stored tensors, as torch would. The store remembers the large results."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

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


class Cut(NamedTuple):
    """The bytes from `start` to `stop` of a stored tensor."""

    tensor: StoredFile
    start: int
    stop: int

    @classmethod
    def whole(cls, tensor: StoredFile) -> "Cut":
        return cls(tensor, 0, tensor.size)


class RawValue(NamedTuple):
    """`cuts` laid end to end, and cast from the first of `dtypes` to each of the others in turn."""

    cuts: Sequence[Cut]
    dtypes: Sequence[str] = ("uint8",)

    @property
    def size(self) -> int:
        """Its bytes before any cast."""
        return sum(cut.stop - cut.start for cut in self.cuts)

    @property
    def is_stored(self) -> bool:
        """Whether it is one stored tensor as that stands."""
        return len(self.dtypes) == 1 and list(self.cuts) == [Cut.whole(self.cuts[0].tensor)]

    @property
    def only_widens(self) -> bool:
        """Whether its one cast takes floats of 16 bits to float32."""
        return list(self.dtypes) in (["bfloat16", "float32"], ["float16", "float32"])

    def chunks(self, store: Store) -> Iterator[bytes]:
        step = _AT_A_TIME * np.dtype(self.dtypes[0]).itemsize
        for tensor, start, stop in self.cuts:
            if tensor.size <= step:
                yield cast(store.read(tensor)[start:stop], self.dtypes).tobytes()
                continue
            with store.checked_path(tensor).open("rb") as file:
                file.seek(start)
                for place in range(start, stop, step):
                    yield cast(file.read(min(step, stop - place)), self.dtypes).tobytes()

    def stored(self, store: Store) -> StoredFile:
        """The value as one blob. A trace, a link and a check all ask for the same ones.

        It depends on nothing that is not in its key, so `--force` does not make it again.
        """
        if self.is_stored:
            return self.cuts[0].tensor
        if self.size <= _AT_A_TIME * np.dtype(self.dtypes[0]).itemsize:
            return store.put(b"".join(self.chunks(store)))
        cuts = [[tensor.pieces, start, stop] for tensor, start, stop in self.cuts]
        key = hash_json([cuts, list(self.dtypes), _code()])
        if not (files := recall(store, key)):
            remember(store, key, files := [store.put_stream(self.chunks(store))])
        return files[0]


def stored_cast(store: Store, tensor: StoredFile, dtypes: Sequence[str]) -> StoredFile:
    """`cast` from the store to the store."""
    return RawValue([Cut.whole(tensor)], dtypes).stored(store)


@cache
def _code() -> list[str]:
    return [hash_file(__file__), np.__version__, ml_dtypes.__version__]
