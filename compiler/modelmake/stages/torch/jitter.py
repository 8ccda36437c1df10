"""Moves a module's weights by a few steps for a while, as rounding would move them."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from pathlib import Path
from typing import BinaryIO

import numpy as np
import torch

from modelmake.stages.torch.tensors import dtype_name, from_array, registered_tensors
from modelmake.stages.verify.noise import Jitter

# From this size on, the moved weights are mapped from a file, as the model's own are.
_MAPPED_FROM = 1 << 30
_VALUES_AT_A_TIME = 1 << 20
_ALIGNMENT = 64


@contextmanager
def jittered(module: torch.nn.Module, jitter: Jitter, scratch: Path) -> Iterator[None]:
    """Move each weight for the block. The weights' own memory is not written."""
    tensors = {id(tensor): tensor for tensor in registered_tensors(module).values()}.values()
    moved = [t for t in tensors if jitter.moves(dtype_name(t.dtype)) and t.layout == torch.strided]
    originals = [tensor.data for tensor in moved]
    is_large = sum(original.nbytes for original in originals) >= _MAPPED_FROM
    try:
        with tempfile.TemporaryFile(dir=scratch) as file:
            places = []
            for tensor, original in zip(moved, originals, strict=True):
                dtype = dtype_name(original.dtype)
                factors = [from_array(jitter.factors(s, dtype)) for s in jitter.weight_axes(original.shape)]
                if is_large and original.ndim > 1 and original.numel() and original.is_contiguous():
                    places.append((tensor, _append(file, original, factors)))
                else:
                    tensor.data = reduce(torch.mul, factors, original)
            if places:
                file.flush()
                whole = torch.from_numpy(np.memmap(file, mode="c"))
                for tensor, start in places:
                    tensor.data = whole[start : start + tensor.nbytes].view(tensor.dtype).view(tensor.shape)
        yield
    finally:
        for tensor, original in zip(moved, originals, strict=True):
            tensor.data = original


def _append(file: BinaryIO, weight: torch.Tensor, factors: Sequence[torch.Tensor]) -> int:
    """Write a weight times its factors for rows and for columns, and return the offset."""
    file.write(bytes(-file.tell() % _ALIGNMENT))
    start, (of_rows, of_columns) = file.tell(), factors
    count = max(_VALUES_AT_A_TIME // weight[0].numel(), 1)
    for rows, scales in zip(torch.split(weight, count), torch.split(of_rows, count), strict=True):
        file.write((rows * scales * of_columns).flatten().view(torch.uint8).numpy().data)
    return start
