"""Moves tensors between torch, numpy and the store, in every dtype that they share."""

from collections.abc import Sequence
from typing import Any

import ml_dtypes  # noqa: F401  (teaches numpy the names of bfloat16 and its kin)
import numpy as np
import torch

from modelmake.core.store.blobs import Store
from modelmake.core.store.bundle import StoredFile
from modelmake.stages import torch_private

_MAPPED_FROM = 1 << 18


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def torch_dtype(name: str) -> torch.dtype:
    dtype: torch.dtype = getattr(torch, name)
    return dtype


def registered_tensors(module: torch.nn.Module) -> dict[str, torch.Tensor]:
    """The parameters and buffers, a tied one under each of its names."""
    return {
        **dict(module.named_parameters(remove_duplicate=False)),
        **dict(module.named_buffers(remove_duplicate=False)),
    }


def is_dense(tensor: torch.Tensor) -> bool:
    """Whether a tensor has values, which lie in its storage as they do in an array."""
    is_plain = tensor.layout == torch.strided and not tensor.is_meta and not tensor.is_quantized
    return is_plain and not torch.nn.parameter.is_lazy(tensor) and not torch_private.is_fake(tensor)


def raw_bytes(tensor: torch.Tensor) -> memoryview:
    dense = tensor.detach().cpu().resolve_conj().resolve_neg().contiguous()
    # A tensor of one element counts as contiguous whatever its stride, but cannot be viewed as bytes.
    return dense.as_strided([dense.numel()], [1]).view(torch.uint8).numpy().data


def to_array(tensor: torch.Tensor) -> np.ndarray:
    return np.frombuffer(raw_bytes(tensor), dtype_name(tensor.dtype)).reshape(tuple(tensor.shape))


def from_array(array: np.ndarray) -> torch.Tensor:
    """A copy, since a model may change its input in place."""
    return _from_bytes(array.tobytes(), array.dtype.name, array.shape)


def from_store(store: Store, file: StoredFile, dtype: str, shape: Sequence[int]) -> torch.Tensor:
    if file.size < _MAPPED_FROM:
        return _from_bytes(store.read(file), dtype, shape)
    # A private mapping takes no memory of its own, and a write to it never reaches the store.
    storage: Any = torch.UntypedStorage.from_file(
        str(store.checked_path(file)), shared=False, nbytes=file.size
    )
    return torch.empty(0, dtype=torch_dtype(dtype)).set_(storage).view(tuple(shape))


def is_worth_widening(file: StoredFile, dtype: str) -> bool:
    """Whether a tensor has 16-bit floats, and so many that they had better be cast in the store."""
    return dtype in ("float16", "bfloat16") and file.size >= _MAPPED_FROM // 2


def _from_bytes(raw: bytes, dtype: str, shape: Sequence[int]) -> torch.Tensor:
    if not raw:
        return torch.empty(tuple(shape), dtype=torch_dtype(dtype))
    return torch.frombuffer(bytearray(raw), dtype=torch_dtype(dtype)).reshape(tuple(shape)).clone()
