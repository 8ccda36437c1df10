"""Follows what each tensor of a run depends on: the inputs' values, sizes, or nothing but the weights."""

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any
from weakref import WeakKeyDictionary

import sympy
import torch

from modelmake.stages import torch_private


@dataclass(frozen=True)
class Dependence:
    on_values: bool = False
    """Whether the elements follow from the inputs' values, or from chance."""
    shape_on_values: bool = False
    """Whether the shape may do so too, as after `nonzero`."""
    sizes: frozenset[Any] = frozenset()
    """The sympy symbols of the sizes that the elements follow from."""
    formula: Any = None
    """The value of a single element in those symbols, if it is known."""

    @classmethod
    def of_size(cls, formula: Any) -> "Dependence":
        return cls(sizes=frozenset(formula.free_symbols), formula=formula)

    @classmethod
    def of_all(cls, parts: Sequence["Dependence"]) -> "Dependence":
        if any(part.on_values for part in parts):
            return cls(True, any(part.shape_on_values for part in parts))
        return cls(sizes=frozenset().union(*(part.sizes for part in parts)))


CONSTANT = Dependence()


class FloorDiv(sympy.Function):  # type: ignore[misc]
    """`a // b`. The floor of a product with 1/b would be solved in floats, and miss the multiples of b."""

    is_integer = True

    @classmethod
    def eval(cls, a: Any, b: Any) -> Any:
        if a.is_number and b.is_number:
            return a // b
        return quotient if (quotient := sympy.expand(a / b)).is_integer else None


class IntTrueDiv(sympy.Function):  # type: ignore[misc]
    is_real = True

    @classmethod
    def eval(cls, a: Any, b: Any) -> Any:
        return a / b if a.is_number and b.is_number else None


def _divide(a: Any, b: Any, rounding_mode: str | None = None) -> Any:
    # Sizes are not negative, so both modes round down.
    return FloorDiv(a, b) if rounding_mode else IntTrueDiv(a, b)


# By the name of the ATen operator.
_ARITHMETIC: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "pow", "neg", "lt", "le", "gt", "ge")},
    "rsub": lambda a, b: b - a,
    "div": _divide,
    "reciprocal": lambda a: IntTrueDiv(1, a),
    "floor_divide": FloorDiv,
    "remainder": sympy.Mod,
    "abs": sympy.Abs,
    "floor": sympy.floor,
    "ceil": sympy.ceiling,
    "maximum": sympy.Max,
    "minimum": sympy.Min,
    "eq": sympy.Eq,
    "ne": sympy.Ne,
}


class Dependences:
    """The dependence of each tensor, by its storage, so that a write through a view counts for all."""

    def __init__(self) -> None:
        self._known: WeakKeyDictionary[torch.UntypedStorage, Dependence] = WeakKeyDictionary()
        self.has_taken_value = False
        """Whether native code has made a number of an input's value, which may then decide a shape."""

    def of(self, tensor: torch.Tensor) -> Dependence:
        if torch_private.has_storage(tensor):
            return self._known.get(tensor.untyped_storage(), CONSTANT)
        return Dependence(on_values=True)

    def set(self, tensor: torch.Tensor, dependence: Dependence) -> None:
        if torch_private.has_storage(tensor):
            self._known[tensor.untyped_storage()] = dependence

    def joined(self, tensors: Iterable[torch.Tensor]) -> Dependence:
        return Dependence.of_all(list(map(self.of, tensors)))

    def after_call(self, arguments: object, results: object) -> None:
        """Note a call of a Python function. Its operators get sizes and indices as plain numbers."""
        added = self.joined(tensors_of(arguments))
        added = replace(added, shape_on_values=added.shape_on_values or self.has_taken_value)
        for tensor in tensors_of(results):
            own = self.of(tensor)
            if added.on_values or own.on_values:
                self.set(tensor, Dependence(True, own.shape_on_values or added.shape_on_values))
            elif not added.sizes <= own.sizes and own.formula is None:
                self.set(tensor, Dependence(sizes=own.sizes | added.sizes))

    def run(self, overload: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        """Run one ATen operator. Unlike a Python function's, a scripted function's are seen only here."""
        operands = tensors_of((args, kwargs))
        found = self.joined(operands)
        if found.on_values:
            self.has_taken_value |= torch.Tag.data_dependent_output in overload.tags
            if self.has_taken_value or _selects(overload, operands):
                found = Dependence(True, True)
        elif torch.Tag.nondeterministic_seeded in overload.tags:
            found = Dependence(on_values=True)
        elif found.sizes:
            found = replace(found, formula=self._formula(overload, args, kwargs))
        results = overload(*args, **kwargs)
        if found != CONSTANT and not overload.is_view:
            for tensor in tensors_of(results):
                self.set(tensor, found)
        return results

    def _formula(self, overload: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        operands = list(map(self._operand, args))
        if any(operand is None for operand in operands):
            return None
        try:
            if torch_private.is_cast(overload):
                dtype = kwargs.get("dtype") or args[0].dtype
                if dtype == torch.bool:
                    return None
                return operands[0] if dtype.is_floating_point else sympy.floor(operands[0])
            function = _ARITHMETIC.get(overload.overloadpacket.__name__.removesuffix("_"))
            return function(*operands, **kwargs) if function else None
        except TypeError:  # An option such as `alpha`, or arithmetic on a truth value.
            return None

    def _operand(self, value: object) -> Any:
        if isinstance(value, torch.Tensor) and value.numel() == 1:
            if (known := self.of(value)) != CONSTANT:
                return known.formula
            value = value.item()
        return sympy.sympify(value) if type(value) in (int, float) else None


def tensors_of(value: object) -> list[torch.Tensor]:
    found = []
    for leaf in torch_private.tree_leaves(value):
        if isinstance(leaf, torch.Tensor):
            found.append(leaf)
        elif isinstance(leaf, slice):
            found += tensors_of([leaf.start, leaf.stop, leaf.step])
        elif isinstance(leaf, torch.Size):
            found += tensors_of(list(leaf))
    return found


def _selects(overload: Any, operands: list[torch.Tensor]) -> bool:
    """Whether the shape of an operator's result may depend on its operands' values."""
    if overload is torch.ops.aten.index.Tensor:
        return any(index.dtype in (torch.bool, torch.uint8) for index in operands[1:])
    is_unknown = overload.namespace != "aten" or "pack" in overload.name()
    return is_unknown or torch.Tag.dynamic_output_shape in overload.tags
