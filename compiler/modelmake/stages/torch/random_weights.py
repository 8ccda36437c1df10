"""Finds the weights that still hold their random initial values once a model has been made and loaded.

A factory may load its own weights, in any way at all. So a weight counts only if it was seen to be filled at
random, and some of those very bytes are still there. Where that cannot be told, nothing is reported.
"""

import ctypes
from collections.abc import Collection
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch.overrides import TorchFunctionMode

from modelmake.core.worker.job import Job
from modelmake.stages import torch_private
from modelmake.stages.torch.messages import listed

# Each name also stands for the function that works in place.
_FILLS = {"uniform", "normal", "kaiming_uniform", "rand", "randn", "rand_like", "randn_like"}
# Functions that initializers apply to random values. Any other may be fitting them to data.
_KEEPS = {
    *("add", "sub", "rsub", "mul", "div", "truediv", "neg", "clamp", "erfinv", "where"),
    *("copy", "clone", "contiguous", "to", "float", "double", "half", "bfloat16"),
}
_SAMPLE_BYTES = 16


class RandomWeights(TorchFunctionMode):
    """Make and load the model inside `with`, and then call `warn`."""

    def __init__(self) -> None:
        self._samples: WeakKeyDictionary[torch.UntypedStorage, list[bytes]] = WeakKeyDictionary()
        self._is_supported = _is_supported()

    def warn(self, job: Job, module: torch.nn.Module, known: Collection[str] = ()) -> None:
        """Warn of the weights that are still random, but for those in `known`, which had a warning."""
        reported = set(known)
        if left := [name for name in self.left_in(module) if name not in reported]:
            job.warn(f"nothing loads these weights, so they keep their random initial values: {listed(left)}")

    def left_in(self, module: torch.nn.Module) -> list[str]:
        if not self._is_supported:
            return []
        weights = (*module.named_parameters(), *module.named_buffers())
        return [name for name, tensor in weights if self._is_random(tensor)]

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if not self._is_supported or torch.compiler.is_compiling():
            return func(*args, **kwargs)
        name = getattr(func, "__name__", "")
        verb, in_place = name.strip("_"), name.endswith("_") and not name.endswith("__")
        if not (in_place or verb in _FILLS or verb in _KEEPS):
            return func(*args, **kwargs)
        with torch_private.without_function_modes():
            operands = [value for value in (*args, *kwargs.values()) if _is_float(value)]
            are_random = list(map(self._is_random, operands[1:] if verb == "copy" else operands))
        result = func(*args, **kwargs)
        with torch_private.without_function_modes():
            if (storage := _storage(result)) is None or result.nbytes != storage.nbytes():
                return result
            if verb in _FILLS or (verb in _KEEPS and are_random and all(are_random)):
                self._samples[storage] = _sampled(storage)
            elif in_place and not all(are_random):
                # The tensor was loaded or trained, even if some of its values stayed the same.
                self._samples.pop(storage, None)
        return result

    def _is_random(self, tensor: torch.Tensor) -> bool:
        storage = _storage(tensor)
        if storage is None or storage not in self._samples:
            return False
        pairs = zip(self._samples[storage], _sampled(storage), strict=True)
        # Zeros of either sign are not random, though `weight *= 0` makes them from values that are.
        return any(old == new and new.strip(b"\x00\x80") for old, new in pairs)


def _is_supported() -> bool:
    """Whether the installed torch has the private names that this needs. If not, only the warning is lost."""
    try:
        with torch_private.without_function_modes():
            return torch_private.has_storage(torch.empty(1, device="cpu"))
    except torch_private.UnsupportedLibrary:
        return False


def _is_float(value: object) -> bool:
    return isinstance(value, torch.Tensor) and value.is_floating_point()


def _storage(tensor: Any) -> torch.UntypedStorage | None:
    """The storage of a plain float tensor in this process's memory, or None for any other value."""
    if type(tensor) not in (torch.Tensor, torch.nn.Parameter) or not tensor.is_floating_point():
        return None
    if not tensor.is_cpu or tensor.layout != torch.strided or not torch_private.has_storage(tensor):
        return None
    storage: torch.UntypedStorage = tensor.untyped_storage()
    return storage if storage.nbytes() else None


def _sampled(storage: torch.UntypedStorage) -> list[bytes]:
    """A storage's first, middle and last bytes.

    They are read with no operator, which a tracer would record.
    """
    size = min(_SAMPLE_BYTES, storage.nbytes())
    last = storage.nbytes() - size
    return [ctypes.string_at(storage.data_ptr() + start, size) for start in (0, last // 2, last)]
