"""Finds the layers that do exactly what an earlier one does, but with their own weights and cache."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from modelmake.stages import torch_private
from modelmake.stages.torch.dry_run import without_values
from modelmake.stages.torch.flat_module import FlatModule
from modelmake.stages.torch.tensors import registered_tensors

_IN_PLACE = re.compile(r"[^_].*_|__(i(add|sub|mul|truediv|floordiv|mod|pow|and|or|xor)|setitem|set)__")
_INDEX = re.compile(r"layer_?(idx|id|index|num|number)")
_PLAIN = (bool, int, float, str, type(None))


@dataclass(frozen=True)
class Repeat:
    """A layer that repeats the one called `original`."""

    original: str
    names: Mapping[str, str]
    """For each of the original's weights, inputs and outputs, the name of this layer's own."""


@dataclass(eq=False)
class _Layer:
    """What one layer did. Layers with equal `steps` differ only in the tensors that are their `own`."""

    name: str
    steps: list[Any]
    own: dict[str, str] = field(default_factory=dict)
    """The full names of its weights, inputs and outputs, by the names that all layers share."""
    is_separate: bool = True
    """Whether it ran once, and passed on nothing but its result and its cache."""

    def shared_name(self, name: str) -> str | None:
        """The name of an input or an output without this layer's number, if it has that."""
        number = f".{self.name.rpartition('.')[2]}."
        return name.replace(number, ".*.", 1) if number in name else None


def find_repeats(flat: FlatModule, sizes: Mapping[str, int]) -> dict[str, Repeat]:
    """The layers that repeat another, by name. They are found in a run that has no values."""
    try:
        with without_values(flat) as empty:
            assert isinstance(empty, FlatModule)
            layers = _Recorder(empty).run(sizes)
        originals: list[_Layer] = []
        repeats = {}
        for layer in layers:
            if not layer.is_separate:
                continue
            if original := next((other for other in originals if other.steps == layer.steps), None):
                names = {original.own[shared]: name for shared, name in layer.own.items()}
                repeats[layer.name] = Repeat(original.name, names)
            else:
                originals.append(layer)
    except Exception as error:  # The model is any code. The trace will say what is wrong with it.
        print(f"Every layer is traced, since they cannot be compared: {type(error).__name__}: {error}")
        return {}
    return repeats


def hidden_states(args: Any, kwargs: Mapping[str, Any]) -> Any:
    """The argument of a layer that the one before it gave."""
    return args[0] if args else kwargs.get("hidden_states")


class _Recorder(TorchFunctionMode):
    """Notes each torch function that a layer calls, and where each of its tensors comes from."""

    def __init__(self, flat: FlatModule) -> None:
        self._flat = flat
        self._layers: dict[str, _Layer] = {}
        self._current: _Layer | None = None
        self._hidden: object = None
        self._makers: dict[int, tuple[_Layer | None, int, torch.Tensor]] = {}
        """For each tensor, the layer that made it and its number there. It is held, to keep its id."""
        self._inputs: dict[int, str] = {}
        weights = registered_tensors(flat).items()
        uses = Counter(id(tensor) for _, tensor in weights)
        self._weights = {id(tensor): name for name, tensor in weights if uses[id(tensor)] == 1}

    def run(self, sizes: Mapping[str, int]) -> list[_Layer]:
        for name, module in _stacked(self._flat):
            module.register_forward_pre_hook(partial(self._enter, name), with_kwargs=True)
            module.register_forward_hook(self._leave)
        tensors = self._flat.signature.examples(sizes)
        self._inputs = {
            id(t): spec.name for spec, t in zip(self._flat.signature.inputs, tensors, strict=True)
        }
        with self:
            outputs = self._flat.named_outputs(tensors)
        for name, tensor in outputs.items():
            layer, number, _ = self._makers.get(id(tensor), (None, 0, tensor))
            if layer and (shared := layer.shared_name(name)):
                layer.own[shared] = name
                layer.steps.append((shared, number))
            elif layer:
                layer.is_separate = False
        return list(self._layers.values())

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if func is torch.Tensor.is_complex:  # That is asked of each output.
            return result
        operands = [self._described(leaf) for leaf in torch_private.tree_leaves((args, kwargs))]
        if layer := self._current:
            layer.steps.append((func, operands, list(kwargs or ())))
            if _IN_PLACE.fullmatch(getattr(func, "__name__", "")) and operands[0][0] != "made":
                layer.is_separate = False
        for place, leaf in enumerate(torch_private.tree_leaves(result)):
            if isinstance(leaf, torch.Tensor):
                number = (len(layer.steps) << 16) + place if layer else 0
                self._makers.setdefault(id(leaf), (layer, number, leaf))
        return result

    def _described(self, value: Any) -> tuple[Any, ...]:
        """An operand, in words that are the same in every layer that has its counterpart."""
        if not isinstance(value, torch.Tensor):
            return "value", type(value), value
        maker, number, _ = self._makers.setdefault(id(value), (None, 0, value))
        layer = self._current
        if maker and maker is layer:
            return "made", number
        if maker:
            maker.is_separate = False
        if layer is None:
            return ()
        if value is self._hidden:
            return ("hidden",)
        weight, given = self._weights.get(id(value), ""), self._inputs.get(id(value), "")
        shared = weight.removeprefix(layer.name) if weight.startswith(f"{layer.name}.") else None
        if shared := shared or layer.shared_name(given):
            layer.own[shared] = weight or given
            return "own", shared, *_kind(value)
        return "shared", id(value)

    def _enter(self, name: str, module: torch.nn.Module, args: Any, kwargs: Any) -> None:
        is_first = name not in self._layers and self._current is None
        if self._current:
            self._current.is_separate = False
        self._current = self._layers[name] = _Layer(name, [list(_settings(module))], is_separate=is_first)
        self._hidden = hidden_states(args, kwargs)

    def _leave(self, module: torch.nn.Module, args: Any, result: Any) -> None:
        if (layer := self._current) is None:
            return
        first, *rest = result if type(result) in (tuple, list) else [result]
        layer.steps.append([self._described(leaf) for leaf in torch_private.tree_leaves([first, *rest])])
        hidden, self._current = self._hidden, None
        are_tensors = isinstance(first, torch.Tensor) and isinstance(hidden, torch.Tensor)
        if are_tensors and layer.steps[-1][0][0] == "made" and _kind(first) == _kind(hidden):
            layer.steps.append(_kind(first))
            self._makers[id(first)] = None, 0, first
        else:
            layer.is_separate = False


def _kind(tensor: Any) -> tuple[Any, ...]:
    with torch_private.without_function_modes():
        return tuple(tensor.shape), tensor.dtype


def _stacked(module: torch.nn.Module, prefix: str = "") -> Iterator[tuple[str, torch.nn.Module]]:
    """The members of the outermost lists of modules."""
    for name, child in module.named_children():
        if isinstance(module, torch.nn.ModuleList):
            yield prefix + name, child
        else:
            yield from _stacked(child, f"{prefix}{name}.")


def _settings(layer: torch.nn.Module) -> Iterator[Any]:
    """A layer's classes and plain attributes. They may decide a branch that the run's sizes do not take."""
    for module in layer.modules():
        plain = ((name, value) for name, value in vars(module).items() if isinstance(value, _PLAIN))
        yield type(module), {name: value for name, value in plain if not _INDEX.fullmatch(name)}
