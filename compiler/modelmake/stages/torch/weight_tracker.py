"""Follows checkpoint tensors into the model, to learn which are merely copied, cast, split or joined.

Such tensors can be relinked without the model. Any other use of a tensor's values is reported, and so
puts that tensor in the trace's key. What was derived from it then needs no following.

A tensor that goes where it cannot be followed is reported too: into memory that something other than torch
can read, or into no weight of the model at all.
"""

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from traceback import walk_stack
from typing import Any
from unittest.mock import patch
from weakref import WeakKeyDictionary, WeakSet

import torch
from torch.overrides import TorchFunctionMode

from modelmake.core.store.bundle import Bundle
from modelmake.core.worker.job import Job
from modelmake.stages import torch_private
from modelmake.stages.torch.checkpoint import twin_member
from modelmake.stages.torch.messages import running_line
from modelmake.stages.torch.origin import Layout, Origin, Span, held_in_part, joined
from modelmake.stages.torch.shared_memory import unshared
from modelmake.stages.torch.tensors import dtype_name, is_dense, registered_tensors
from modelmake.stages.torch.threads import in_new_threads

aten = torch.ops.aten
_SHAPE_ONLY = (
    *(aten.empty_like, aten.zeros_like, aten.ones_like, aten.full_like, aten.rand_like, aten.randn_like),
    *(aten.new_empty, aten.new_empty_strided, aten.new_zeros, aten.new_ones, aten.new_full),
)
# Functions that hand out a tensor's memory, so that it can be read at any later time.
_VIEWS = {"numpy", "__array__", "__dlpack__"}
_ADDRESSES = {"data_ptr", "const_data_ptr", "storage", "untyped_storage"}
# Functions that read it at once, without calling an operator.
_DIRECT_READS = {
    *("tolist", "apply_", "map_", "map2_", "__reduce_ex__", "__repr__", "__format__"),
    *("tensor", "as_tensor", "asarray", "new_tensor", "tensor_split"),
}
_REARRANGED = "the model keeps a part of it, or rearranges it"


class WeightTracker:
    """Makes a job's result depend on those of a checkpoint's `tensors` that the model's graph depends on."""

    def __init__(self, job: Job, tensors: Bundle) -> None:
        self._job, self.tensors = job, tensors
        self._origins: WeakKeyDictionary[torch.UntypedStorage, Origin] = WeakKeyDictionary()
        self._unconsulted: set[str] = set()
        self._unused: set[str] = set()
        """The tensors that are known to end up in no weight."""
        self._exposed: WeakSet[torch.UntypedStorage] = WeakSet()
        """The storages whose memory torch has handed out."""
        self._unshared: WeakSet[torch.UntypedStorage] = WeakSet()
        """The storages whose memory is borrowed, from nothing that is still in use."""
        self.read_in_trace: dict[int, torch.Tensor] = {}
        """The model's weights whose values the traced code has used, by their ids, whatever their origin."""
        self._unsupported: str | None = None
        """Why the installed torch does not let tensors be followed. Then the values of all of them count."""
        try:
            torch_private.check_operator_hook()
        except torch_private.UnsupportedLibrary as error:
            self._unsupported = " ".join(str(error).splitlines())
            if tensors.files:
                job.warn(f"{str(error).splitlines()[0]} So new weights need a full trace.")
        self._is_active = bool(tensors.files) and not self._unsupported

    def track(self, name: str, tensor: torch.Tensor, casts: tuple[str, ...] = ()) -> None:
        self._unconsulted.add(name)
        if self._unsupported:
            self.read_all(self._unsupported)
        else:
            whole, dtype = Span(name, 0, tensor.numel(), tensor.numel()), self.tensors.data[name]["dtype"]
            self._origins[tensor.untyped_storage()] = Origin((whole,), (dtype, *casts), Layout.of(tensor))

    @contextmanager
    def installed(self) -> Iterator[None]:
        """Watch what no mode of this thread sees: other threads, and `to_dlpack`. Wrap the whole trace."""
        if not self._is_active:
            yield
            return
        plain = torch.utils.dlpack.to_dlpack  # type: ignore[attr-defined]

        def to_dlpack(tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
            self.expose(tensor)
            return plain(tensor, *args, **kwargs)

        with (
            in_new_threads(self.watching),
            patch.object(torch, "to_dlpack", to_dlpack),
            patch.object(torch.utils.dlpack, "to_dlpack", to_dlpack),
        ):
            yield

    def constructing(self) -> AbstractContextManager[object]:
        """Note the memory that the block hands out, since weights may be loaded into it later."""
        return _Methods(self) if self._is_active else nullcontext()

    def prepare_to_load(self, model: torch.nn.Module) -> None:
        """Find the weights whose borrowed memory is theirs alone. A copy into any other counts as a read."""
        if self._is_active:
            storages = (t.untyped_storage() for t in registered_tensors(model).values() if is_dense(t))
            self._unshared.update(unshared([storage for storage in storages if not storage.resizable()]))

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Follow what this thread does in the block."""
        if not self._is_active:
            yield
            return
        with _Methods(self), torch_private.operator_hook(self._follow):
            yield

    def origin(self, tensor: torch.Tensor) -> Origin | None:
        """Where `tensor` comes from, if it can be put together from the checkpoint without the model."""
        source = self._source(tensor)
        if not (origin := source and source.of_view(tensor)):
            self.read(tensor, _REARRANGED)
        return origin

    def read(self, tensor: object, why: str | None = None) -> None:
        """Note that the values of `tensor` count, if they come from the checkpoint."""
        origin = self._source(tensor)
        for name in filter(self._unconsulted.__contains__, origin.tensors if origin else ()):
            if why is None:
                line = running_line()
                why = f"{line.place if line else 'loading'} reads its values"
            self._consult(name, f'the weight "{name}": {why}')

    def read_all(self, why: str) -> None:
        for name in sorted(self._unconsulted):
            self._consult(name, f"the weights: {why}")

    def expose(self, tensor: object) -> None:
        """Note that a tensor's memory can be read without torch from now on."""
        self.read(tensor)
        if (storage := self._storage(tensor)) is not None:
            self._exposed.add(storage)

    def pass_over(self, entries: object) -> None:
        """Note that loading had no use for these entries of the state dict, so they are not lost."""
        if self._is_active:
            origins = map(self._source, torch_private.tree_leaves(entries))
            self._unused.update(name for origin in origins if origin for name in origin.tensors)

    def check_loaded(self, model: torch.nn.Module) -> None:
        """Read the tensors that were lost on their way, and those that are plain attributes too.

        Export freezes the value of a plain attribute.
        """
        if not self._is_active:
            return
        state = registered_tensors(model).values()
        registered = set(map(id, state))
        for path, module in model.named_modules():
            for name, value in vars(module).items():
                if name in torch_private.MODULE_REGISTRIES:
                    continue
                for leaf in torch_private.tree_leaves(value):
                    if id(leaf) not in registered:
                        self.read(leaf, f"the attribute {f'{path}.{name}'.lstrip('.')} shares its memory")
        held = [source.of_view(tensor) or source for tensor in state if (source := self._source(tensor))]
        for name in sorted(self._unconsulted & held_in_part(held)):
            self._consult(name, f'the weight "{name}": {_REARRANGED}')
        found = {name for origin in held for name in origin.tensors}
        for name in sorted(self._unconsulted - found - self._unused):
            self._consult(name, f'the weight "{name}": loading takes it where it cannot be followed')

    def _consult(self, name: str, what: str) -> None:
        self._unconsulted.discard(name)
        self._job.consult(self.tensors, name, why=f"the graph depends on {what}")

    def _follow(self, operator: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        """Run one operator."""
        if operator.overloadpacket in _SHAPE_ONLY:
            return operator(*args, **kwargs)
        if operator.is_view:
            result = operator(*args, **kwargs)
            self._viewed(args[0], result)
            return result
        if _makes_a_copy(operator, args):
            copy = operator(*args, **kwargs)
            self._copied(args[0], copy)
            return copy
        if operator is aten.copy_.default and is_dense(args[0]) and _fills_storage(args[0]):
            # Of two tensors that are loaded into one tied weight, the first is overwritten.
            if self._source(args[1]):
                self.pass_over(args[0])
            result = operator(*args, **kwargs)
            self._copied(args[1], args[0])
            return result
        if operator in (aten.cat.default, aten.stack.default):
            result = operator(*args, **kwargs)
            self._joined(args[0], result, args[1] if len(args) > 1 else 0)
            return result
        if operator is not aten.equal.default or not self._are_twins(*args):
            for leaf in torch_private.tree_leaves((args, kwargs)):
                self.read(leaf)
        return operator(*args, **kwargs)

    def _are_twins(self, *tensors: torch.Tensor) -> bool:
        """Whether two tensors are the same copies of the same bytes. If so, only that goes in the key.

        transformers ties two weights that a checkpoint has both of only if they are equal.
        """
        first, second = map(self.origin, tensors)
        if not (first and second and first.is_one_tensor and second.is_one_tensor):
            return False
        names = [*first.tensors, *second.tensors]
        if (first.dtypes, first.layout) != (second.dtypes, second.layout):
            return False
        if len({self.tensors.data.get(twin_member(name), name) for name in names}) > 1:
            return False
        why = f'the graph depends on the weights "{names[0]}" and "{names[1]}" being equal'
        for name in names:
            self._job.consult(self.tensors, twin_member(name), why=why)
        self._unused.update(names)
        return True

    def _viewed(self, source: object, result: object) -> None:
        """In inference mode `to`, `contiguous` and `reshape` come as views, even where they make a copy."""
        if self._source(source):
            storage = self._storage(source)
            if any(self._storage(view) is not storage for view in torch_private.tree_leaves(result)):
                self.read(source)

    def _copied(self, source: object, copy: torch.Tensor) -> None:
        origin = self.origin(source) if isinstance(source, torch.Tensor) else None
        if not is_dense(copy):
            self.read(source)
        elif origin and isinstance(source, torch.Tensor) and _can_replay(source, copy):
            cast = () if copy.dtype == source.dtype else (dtype_name(copy.dtype),)
            self._filled(copy, replace(origin, dtypes=origin.dtypes + cast, layout=Layout.of(copy)))
        else:
            self.read(source)
            self._origins.pop(copy.untyped_storage(), None)

    def _joined(self, parts: Sequence[torch.Tensor], result: torch.Tensor, axis: int) -> None:
        """Follow `cat` or `stack`, with which transformers makes one tensor of a layer's experts."""
        origins = [o for part in parts if (source := self._source(part)) and (o := source.of_view(part))]
        if len(origins) == len(parts) and is_dense(result) and (origin := joined(origins, result, axis)):
            self._filled(result, origin)
        else:
            for part in parts:
                self.read(part)

    def _filled(self, tensor: torch.Tensor, origin: Origin) -> None:
        self._origins[tensor.untyped_storage()] = origin
        if not self._is_private(tensor):
            self.read(tensor, "it is loaded into memory that can be read in other ways, as by a numpy view")

    def _is_private(self, tensor: torch.Tensor) -> bool:
        """Whether a tensor's values can be read only through the functions that are watched."""
        storage = tensor.untyped_storage()
        if storage in self._exposed or torch_private.runs_own_operators(tensor):
            return False
        # Torch can resize only memory that it allocated, and that it has not lent to numpy.
        return storage.resizable() or storage in self._unshared

    def _source(self, tensor: object) -> Origin | None:
        return None if (storage := self._storage(tensor)) is None else self._origins.get(storage)

    def _storage(self, tensor: object) -> torch.UntypedStorage | None:
        if self._is_active and isinstance(tensor, torch.Tensor):
            with torch_private.without_function_modes():
                if is_dense(tensor) and torch_private.has_storage(tensor):
                    return tensor.untyped_storage()
        return None


def watched(tracker: WeightTracker | None) -> AbstractContextManager[None]:
    """Watch a block if there is a tracker. Only a trace has one; verification loads the model without."""
    return tracker.watching() if tracker else nullcontext()


class _Methods(TorchFunctionMode):
    def __init__(self, tracker: WeightTracker) -> None:
        self._tracker = tracker

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = "" if torch.compiler.is_dynamo_compiling() else getattr(func, "__name__", "")
        if name in _VIEWS or (name in _ADDRESSES and not _is_called_by_torch(name)):
            self._tracker.expose(args[0])
        elif name in _ADDRESSES or name in _DIRECT_READS:
            for leaf in torch_private.tree_leaves((args, kwargs)):
                self._tracker.read(leaf)
        return func(*args, **(kwargs or {}))


def _is_called_by_torch(name: str) -> bool:
    """Whether torch itself is calling the method `name`, as it does to load or export, and keeps nothing."""
    relays = (name, "__torch_function__", "handle_torch_function")
    caller = next(frame for frame, _ in walk_stack(sys._getframe(1)) if frame.f_code.co_name not in relays)
    return bool(caller.f_globals.get("__name__", "").startswith("torch."))


def _makes_a_copy(operator: Any, args: tuple[Any, ...]) -> bool:
    # transformers pads the bias of a tied head to the size of the vocabulary, which it has already.
    pads_nothing = operator is aten.constant_pad_nd.default and not any(args[1])
    return pads_nothing or operator.overloadpacket is aten.clone or torch_private.is_cast(operator)


def _fills_storage(tensor: torch.Tensor) -> bool:
    return tensor.nbytes == tensor.untyped_storage().nbytes()


def _can_replay(source: torch.Tensor, copy: torch.Tensor) -> bool:
    """Whether numpy makes the same copy of any values. Out of range, its narrowing casts differ."""
    if source.numel() != copy.numel():
        return False
    if source.dtype == copy.dtype:
        return True
    to_float = copy.dtype.is_floating_point and copy.dtype.itemsize > 1
    return not source.dtype.is_complex and (to_float or not source.dtype.is_floating_point)
