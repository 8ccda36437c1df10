"""Finds which of the storages that torch did not allocate can be reached through no other object.

`torch.from_numpy` and its kin borrow memory from an array that the model may still hold, anywhere at all.
But a tensor that was read from a file looks the same, and so does one whose array is long forgotten.
"""

import gc
import sys
from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterator
from traceback import walk_stack
from typing import Any

import numpy as np
import torch

from modelmake.stages.torch.tensors import is_dense


def unshared(storages: Collection[torch.UntypedStorage]) -> list[torch.UntypedStorage]:
    """The storages whose memory no live array, buffer or tensor of another storage overlaps."""
    if not storages:
        return []
    gc.collect()
    spans = set(_spans())
    starts, ends = sorted(start for _, start, _ in spans), sorted(end for _, _, end in spans)

    def is_shared(storage: torch.UntypedStorage) -> bool:
        _, start, end = own = _storage_span(storage)
        # The spans that start before its end, less those that are over by its start.
        overlapping = bisect_left(starts, end) - bisect_right(ends, start)
        return overlapping > (1 if own in spans else 0)

    return [storage for storage in storages if not is_shared(storage)]


def _spans() -> Iterator[tuple[int, int, int]]:
    """For each object that exposes memory, the id of its owner, and where that memory starts and ends."""
    no_buffers: set[type] = set()
    for found in _held_objects():
        if (kind := type(found)) in no_buffers:
            continue
        try:
            if not issubclass(kind, torch.Tensor):
                array = found if issubclass(kind, np.ndarray) else np.asarray(memoryview(found))
                yield id(found), *np.lib.array_utils.byte_bounds(array)
            elif is_dense(found):
                yield _storage_span(found.untyped_storage())
        except TypeError:
            no_buffers.add(kind)
        except (ValueError, RuntimeError, BufferError):
            continue  # A buffer that is closed, or a tensor that only wraps others.


def _storage_span(storage: torch.UntypedStorage) -> tuple[int, int, int]:
    return id(storage), storage.data_ptr(), storage.data_ptr() + storage.nbytes()


def _held_objects() -> Iterator[Any]:
    """What Python's objects and variables hold. That leaves out the lender itself, if only torch holds it."""
    frames = [frame for innermost in sys._current_frames().values() for frame, _ in walk_stack(innermost)]
    # This list is not in itself, as one that it was unpacked into would be.
    holders = gc.get_objects()
    holders += (dict(frame.f_locals) for frame in frames)
    while holders:
        held = {id(found): found for found in gc.get_referents(*holders)}.values()
        yield from held
        # The collector does not list a tuple or a dict that holds only arrays.
        holders = [found for found in held if not gc.is_tracked(found)]
