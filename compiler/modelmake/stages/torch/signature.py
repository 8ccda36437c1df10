"""How a model is called: its arguments, the inputs among them, and their dynamic dimensions."""

import dataclasses
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from modelmake.core.base.errors import StageError
from modelmake.runtime.tensors import spell
from modelmake.stage_args.dimensions import Relations, coefficients, names_of, size_of, substituted
from modelmake.stages.torch.containers import leaves, mapped
from modelmake.stages.torch.tensors import torch_dtype


class Input:
    """Stands for one ONNX input among the arguments.

    A dimension is a size, a dynamic one's name, or a formula in such names, like "past + seq".
    """

    def __init__(self, name: str, dtype: str, dims: Sequence[int | str]) -> None:
        self.name, self.dtype, self.dims = name, dtype, list(dims)

    def __str__(self) -> str:
        return f"{self.name}: {spell(self.dtype, self.dims)}"


@dataclass
class Dynamic:
    example: int | None = None
    low: int | None = None
    """None means 1. With 0, the dimension may be empty."""
    high: int | None = None
    is_guess: bool = False
    """Nobody declared it, so it becomes fixed if the model's code depends on its size."""


@dataclass
class Signature:
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    dimensions: dict[str, Dynamic] = field(default_factory=dict)
    output_names: list[str] = field(default_factory=list)
    names_all_outputs: bool = False
    output_axes: dict[str, dict[int, int | str]] = field(default_factory=dict)
    metadata: dict[str, str] = field(default_factory=dict)
    function: Callable[..., Any] | None = None
    """What to call in place of the model's method. It takes the model, and then the arguments."""
    inputs: list[Input] = field(init=False)

    def __post_init__(self) -> None:
        self.inputs = [leaf for _, leaf in leaves((self.args, self.kwargs)) if isinstance(leaf, Input)]
        for name in self._used():
            self.dimensions.setdefault(name, Dynamic())

    def names_in(self, dim: int | str) -> list[str]:
        """The dynamic dimensions that an axis depends on. A label such as "batch-size" is one name."""
        if isinstance(dim, int):
            return []
        return [dim] if dim in self.dimensions else names_of(dim)

    def guesses(self) -> set[str]:
        """The dynamic dimensions that nobody declared."""
        return {name for name, dimension in self.dimensions.items() if dimension.is_guess}

    def relations(self) -> Relations:
        return Relations({spec.name: spec.dims for spec in self.inputs}, self.dimensions)

    def shapes(self, sizes: Mapping[str, int]) -> list[list[int]]:
        return [[size_of(dim, sizes) for dim in spec.dims] for spec in self.inputs]

    def arguments(self, tensors: Sequence[torch.Tensor]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        by_name = {spec.name: tensor for spec, tensor in zip(self.inputs, tensors, strict=True)}
        args, kwargs = mapped(
            (self.args, self.kwargs), lambda _, leaf: by_name[leaf.name] if isinstance(leaf, Input) else leaf
        )
        return args, kwargs

    def examples(self, sizes: Mapping[str, int]) -> tuple[torch.Tensor, ...]:
        """Inputs to trace with. Ones are valid as ids, masks, lengths and divisors alike."""
        return tuple(
            torch.ones(shape, dtype=torch_dtype(spec.dtype))
            for spec, shape in zip(self.inputs, self.shapes(sizes), strict=True)
        )

    def make_dynamic(self, spec: Input, axis: int, name: str | None, **bounds: int | None) -> None:
        known, size = self._known(spec, axis), spec.dims[axis]
        if name in (None, "", size) and size in self.relations().formulas:
            return
        name = name or (size if isinstance(size, str) else f"{spec.name}_dim_{axis % len(spec.dims)}")
        spec.dims[axis] = name
        self.dimensions.setdefault(name, dataclasses.replace(known, **bounds)).is_guess = False  # type: ignore[arg-type]
        self._forget_unused()

    def derive(self, spec: Input, axis: int, formula: str, **bounds: int | None) -> None:
        """Make an axis a formula in one name, to which `bounds` apply."""
        (name,), size = names_of(formula), self._known(spec, axis).example
        factor, offset = coefficients(formula, name, {})
        example = size and max((size - offset) // factor, 1)
        spec.dims[axis] = formula
        self.dimensions.setdefault(name, Dynamic(example, bounds.get("low"), bounds.get("high")))
        self._forget_unused()

    def fix(self, name: str, size: int) -> None:
        def fixed(dim: int | str) -> int | str:
            if name not in self.names_in(dim):
                return dim
            return size if dim == name else substituted(str(dim), {name: size})

        for spec in self.inputs:
            spec.dims = [fixed(dim) for dim in spec.dims]
        self._forget_unused()

    def rename_inputs(self, names: Sequence[str]) -> None:
        if len(names) > len(self.inputs):
            inputs = ", ".join(spec.name for spec in self.inputs)
            raise StageError(
                f"{len(names)} input names are given for the inputs {inputs}.\nGive one for each."
            )
        for spec, name in zip(self.inputs, names, strict=False):
            spec.name = name
        check_unique([spec.name for spec in self.inputs])

    def _known(self, spec: Input, axis: int) -> Dynamic:
        """What is known of an axis that is to be dynamic."""
        if not -len(spec.dims) <= axis < len(spec.dims):
            raise StageError(f"axis {axis} is to be dynamic, but the input is {spec}.\nCorrect the axis.")
        size = spec.dims[axis]
        return self.dimensions.get(size, Dynamic()) if isinstance(size, str) else Dynamic(size)

    def _used(self) -> list[str]:
        return [name for spec in self.inputs for dim in spec.dims for name in self.names_in(dim)]

    def _forget_unused(self) -> None:
        used = self._used()
        self.dimensions = {name: dynamic for name, dynamic in self.dimensions.items() if name in used}


def check_unique(names: Sequence[str]) -> None:
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise StageError(
            f'two of the inputs and outputs would be named "{twice[0]}".\n'
            "Give each its own name, with input_names= or outputs=."
        )
