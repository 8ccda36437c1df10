"""Follows checkpoint tensors into the model, to learn which are merely copied or cast.

Such tensors can be relinked without the model. Any other use of a tensor's values is reported, and so
puts that tensor in the trace's key. What was derived from it then needs no following.
"""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from modelmake.stages import torch_private
from modelmake.stages.torch.messages import running_line
from modelmake.stages.torch.tensors import dtype_name

aten = torch.ops.aten
_SHAPE_ONLY = (
    *(aten.empty_like, aten.zeros_like, aten.ones_like, aten.full_like, aten.rand_like, aten.randn_like),
    *(aten.new_empty, aten.new_empty_strided, aten.new_zeros, aten.new_ones, aten.new_full),
)
# Functions that read a tensor's memory without calling an operator.
_DIRECT_READS = {
    *("numpy", "tolist", "data_ptr", "storage", "untyped_storage", "apply_", "map_", "map2_"),
    *("__array__", "__dlpack__", "__reduce_ex__", "__repr__", "__format__"),
    *("tensor", "as_tensor", "asarray", "new_tensor", "tensor_split"),
}


@dataclass(frozen=True)
class Origin:
    """A value that is a checkpoint's tensor, cast to each dtype in turn."""

    tensor: str
    casts: tuple[str, ...]
    layout: tuple[object, ...]
    """How the value lies in its storage. A view that lies otherwise is another value."""


class WeightTracker:
    """Records which checkpoint tensors the model's graph depends on.

    `consult(tensor, why)` is called once for each.
    """

    def __init__(self, consult: Callable[[str, str], None]) -> None:
        self._consult = consult
        self._origins: WeakKeyDictionary[torch.UntypedStorage, Origin] = WeakKeyDictionary()
        self._unconsulted: dict[str, None] = {}
        self._unsupported: str | None = None
        """Why the installed torch does not let tensors be followed. Then the values of all of them count."""
        try:
            torch_private.check_operator_hook()
        except torch_private.UnsupportedLibrary as error:
            self._unsupported = " ".join(str(error).splitlines())

    def track(self, name: str, tensor: torch.Tensor) -> None:
        if self._unsupported:
            self._consult(name, f"the graph depends on the weights: {self._unsupported}")
            return
        self._unconsulted[name] = None
        self._origins[tensor.untyped_storage()] = Origin(name, (), _layout(tensor))

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Follow what the block does. Torch's modes cannot see into a thread that it starts."""
        if self._unsupported:
            yield
            return
        started: list[None] = []
        before = threading.getprofile()
        threading.setprofile(lambda *_: None if started else started.append(None))
        try:
            with _Methods(self), torch_private.operator_hook(self.follow):
                yield
        finally:
            threading.setprofile(before)
        if started:
            self.read_all("they are loaded in another thread")

    def origin(self, tensor: torch.Tensor) -> Origin | None:
        """Where the whole of `tensor` comes from, if it is a plain copy."""
        origin = self._source(tensor)
        if origin and origin.layout != _layout(tensor):
            self.read(tensor, "the model keeps a part of it, or rearranges it")
            return None
        return origin

    def read(self, tensor: object, why: str | None = None) -> None:
        """Note that the values of `tensor` count, if they come from the checkpoint."""
        origin = self._source(tensor)
        if origin and origin.tensor in self._unconsulted:
            del self._unconsulted[origin.tensor]
            if why is None:
                line = running_line()
                why = f"{line.place if line else 'loading'} reads its values"
            self._consult(origin.tensor, f'the graph depends on the weight "{origin.tensor}": {why}')

    def read_all(self, why: str) -> None:
        for name in self._unconsulted:
            self._consult(name, f"the graph depends on the weights: {why}")
        self._unconsulted.clear()

    def check_aliases(self, model: torch.nn.Module) -> None:
        """Find weights that the model also holds as plain attributes, whose values export freezes."""
        if self._unsupported:
            return
        state = [*model.parameters(), *model.buffers()]
        registered = set(map(id, state))
        for path, module in model.named_modules():
            for name, value in vars(module).items():
                if name in torch_private.MODULE_REGISTRIES:
                    continue
                why = f"the attribute {f'{path}.{name}'.lstrip('.')} shares its memory"
                for leaf in torch_private.tree_leaves(value):
                    if isinstance(leaf, np.ndarray):
                        for tensor in filter(lambda t: _overlaps(t, leaf), state):
                            self.read(tensor, why)
                    elif id(leaf) not in registered:
                        self.read(leaf, why)

    def follow(self, operator: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        """Run one operator."""
        if operator.is_view or operator.overloadpacket in _SHAPE_ONLY:
            return operator(*args, **kwargs)
        if operator.overloadpacket is aten.clone or torch_private.is_cast(operator):
            copy = operator(*args, **kwargs)
            self._copied(args[0], copy)
            return copy
        if operator is aten.copy_.default and _is_dense(args[0]) and _fills_storage(args[0]):
            result = operator(*args, **kwargs)
            self._copied(args[1], args[0])
            return result
        for leaf in torch_private.tree_leaves((args, kwargs)):
            self.read(leaf)
        return operator(*args, **kwargs)

    def _copied(self, source: object, copy: torch.Tensor) -> None:
        origin = self.origin(source) if isinstance(source, torch.Tensor) else None
        if not _is_dense(copy):
            self.read(source)
        elif origin and isinstance(source, torch.Tensor) and _can_replay(source, copy):
            cast = () if copy.dtype == source.dtype else (dtype_name(copy.dtype),)
            self._origins[copy.untyped_storage()] = Origin(origin.tensor, origin.casts + cast, _layout(copy))
        else:
            self.read(source)
            self._origins.pop(copy.untyped_storage(), None)

    def _source(self, tensor: object) -> Origin | None:
        if self._unsupported:
            return None
        with torch_private.without_function_modes():
            if isinstance(tensor, torch.Tensor) and _is_dense(tensor):
                return self._origins.get(tensor.untyped_storage())
        return None


def watched(tracker: WeightTracker | None) -> AbstractContextManager[None]:
    """Watch a block if there is a tracker. Only a trace has one; verification loads the model without."""
    return tracker.watching() if tracker else nullcontext()


class _Methods(TorchFunctionMode):
    def __init__(self, tracker: WeightTracker) -> None:
        self._tracker = tracker

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__name__", "") in _DIRECT_READS:
            for leaf in torch_private.tree_leaves((args, kwargs)):
                self._tracker.read(leaf)
        return func(*args, **(kwargs or {}))


def _is_dense(tensor: torch.Tensor) -> bool:
    is_plain = tensor.layout == torch.strided and not tensor.is_meta and not tensor.is_quantized
    return is_plain and not torch.nn.parameter.is_lazy(tensor) and not torch_private.is_fake(tensor)


def _fills_storage(tensor: torch.Tensor) -> bool:
    return tensor.nbytes == tensor.untyped_storage().nbytes()


def _layout(tensor: torch.Tensor) -> tuple[object, ...]:
    order = tensor.numel() if tensor.is_contiguous() else (tensor.shape, tensor.stride())
    return tensor.dtype, tensor.storage_offset(), order, tensor.is_conj(), tensor.is_neg()


def _can_replay(source: torch.Tensor, copy: torch.Tensor) -> bool:
    """Whether numpy makes the same copy of any values. Out of range, its narrowing casts differ."""
    if source.numel() != copy.numel():
        return False
    if source.dtype == copy.dtype:
        return True
    to_float = copy.dtype.is_floating_point and copy.dtype.itemsize > 1
    return not source.dtype.is_complex and (to_float or not source.dtype.is_floating_point)


def _overlaps(tensor: torch.Tensor, array: np.ndarray) -> bool:
    if not _is_dense(tensor):
        return False
    low, high = np.lib.array_utils.byte_bounds(array)
    storage = tensor.untyped_storage()
    return low < storage.data_ptr() + storage.nbytes() and storage.data_ptr() < high
