"""Watches what a model does with its weights while it is traced."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from modelmake.stages import torch_private
from modelmake.stages.torch.messages import Line, running_line
from modelmake.stages.torch.weight_tracker import WeightTracker

_TO_PYTHON = {"__bool__", "__int__", "__index__", "__float__", "item", "tolist", "numpy", "__array__"}
_NO_VALUES = {"size", "dim", "numel", "stride", "is_floating_point", "__len__", "__hash__"}
_CONSTANTS = (bool, int, float, str, type(None), type(...), torch.dtype, torch.device, torch.memory_format)


@dataclass(frozen=True)
class _Known:
    """A traced tensor that follows from the weights alone, until it is written to."""

    stand_in: torch.Tensor
    """Held so that no other tensor gets its id."""
    version: int | None
    value: Callable[[], torch.Tensor]


class _Random(Exception):
    """A value differs from call to call, so the graph must not freeze it."""


class WeightReads(TorchFunctionMode):
    """While tracing, registered weights are stand-ins without values, so their use is safe to relink.

    Two things are not. A real weight can be reached by another way, such as a closure. And where Python
    needs a value that follows from the weights, for a branch or a size, the real one is given here, though
    torch would give up.
    """

    def __init__(
        self,
        tracker: WeightTracker,
        weights: Iterable[tuple[torch.Tensor, torch.Tensor]],
        callers: dict[str, list[Line]],
    ) -> None:
        """Watch `weights`, pairs of a stand-in and its real tensor.

        The lines that call each torch function are added to `callers`.
        """
        self._tracker, self._callers = tracker, callers
        self._known: dict[int, _Known] = {}
        self._weights: set[int] = set()
        for stand_in, real in weights:
            self._weights.add(id(real))
            self._remember(stand_in, partial(self._read, real))

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if torch.compiler.is_dynamo_compiling():
            return func(*args, **kwargs)
        name = getattr(func, "__name__", "")
        if name == "__get__" and getattr(func.__self__, "__name__", "") == "data":
            # Torch cannot trace `.data`, and would take the stand-in for a constant.
            func, name = torch.Tensor.detach, "detach"
        with torch_private.without_function_modes():
            if name == "__set__":
                self._known.pop(id(args[0]), None)
            leaves = torch_private.tree_leaves((args, kwargs))
            known = self._follow_from_weights(leaves)
        if known and name in _TO_PYTHON:
            with suppress(_Random), torch_private.real_tensors():
                return _really(func, args, kwargs, known)
        if name not in (*_NO_VALUES, "__get__") and (line := running_line()):
            self._callers.setdefault(name, []).append(line)
        result = func(*args, **kwargs)
        if name not in _NO_VALUES and (name != "__get__" or isinstance(result, torch.Tensor)):
            for leaf in leaves:
                self._note(leaf)
        with torch_private.without_function_modes():
            # A function that wrote to an argument must never be run on the real weights.
            if known and self._follow_from_weights(leaves):
                results = cache(lambda: torch_private.tree_leaves(_really(func, args, kwargs, known)))
                for index, leaf in enumerate(torch_private.tree_leaves(result)):
                    if isinstance(leaf, torch.Tensor) and id(leaf) not in self._known:
                        self._remember(leaf, partial(lambda index: results()[index], index))
        return result

    def _remember(self, stand_in: torch.Tensor, value: Callable[[], torch.Tensor]) -> None:
        if not stand_in.is_inference():
            self._known[id(stand_in)] = _Known(stand_in, torch_private.write_count(stand_in), value)

    def _read(self, real: torch.Tensor) -> torch.Tensor:
        self._note(real)
        return real.detach()

    def _note(self, value: Any) -> None:
        self._tracker.read(value)
        if id(value) in self._weights:
            self._tracker.read_in_trace[id(value)] = value

    def _follow_from_weights(self, leaves: Iterable[Any]) -> dict[int, _Known]:
        """The tensors among `leaves`, or none if any leaf may depend on the model's inputs."""
        found = {}
        for leaf in leaves:
            if (known := self._known.get(id(leaf))) and torch_private.write_count(leaf) == known.version:
                found[id(leaf)] = known
            elif not _is_constant(leaf):
                return {}
        return found


def _really(func: Any, args: Any, kwargs: Any, known: dict[int, _Known]) -> Any:
    args, kwargs = torch_private.tree_map_only(
        torch.Tensor, lambda tensor: known[id(tensor)].value(), (args, kwargs)
    )
    before = torch.get_rng_state()
    result = func(*args, **kwargs)
    if not torch.equal(before, torch.get_rng_state()):
        raise _Random
    return result


def _is_constant(value: object) -> bool:
    if isinstance(value, slice):
        return all(map(_is_constant, (value.start, value.stop, value.step)))
    return type(value) in _CONSTANTS
