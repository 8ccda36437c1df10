"""How a model is called: its arguments, the inputs among them, and their dynamic dimensions."""

import dataclasses
import inspect
import typing
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from types import UnionType
from typing import Any

import torch

from modelmake.core.errors import StageError, suggest
from modelmake.stages.export.structure import leaves, mapped, spelled
from modelmake.stages.export.tensors import dtype_name, torch_dtype

_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


class Input:
    """Stands for one ONNX input among the arguments. A dimension is a size, or a dynamic one's name."""

    def __init__(self, name: str, dtype: str, dims: Sequence[int | str]) -> None:
        self.name, self.dtype, self.dims = name, dtype, list(dims)

    def __str__(self) -> str:
        return f"{self.name}: {self.dtype}[{','.join(map(str, self.dims))}]"


@dataclass
class Dynamic:
    example: int | None = None
    low: int | None = None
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
    inputs: list[Input] = field(init=False)

    def __post_init__(self) -> None:
        self.inputs = [leaf for _, leaf in leaves((self.args, self.kwargs)) if isinstance(leaf, Input)]
        for name in (dim for spec in self.inputs for dim in spec.dims if isinstance(dim, str)):
            self.dimensions.setdefault(name, Dynamic())

    def arguments(self, tensors: Sequence[torch.Tensor]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        by_name = {spec.name: tensor for spec, tensor in zip(self.inputs, tensors, strict=True)}
        args, kwargs = mapped(
            (self.args, self.kwargs), lambda _, leaf: by_name[leaf.name] if isinstance(leaf, Input) else leaf
        )
        return args, kwargs

    def examples(self, sizes: Mapping[str, int]) -> tuple[torch.Tensor, ...]:
        """Inputs to trace with. Ones are valid as ids, masks, lengths and divisors alike."""
        return tuple(
            torch.ones(
                [sizes[d] if isinstance(d, str) else d for d in spec.dims], dtype=torch_dtype(spec.dtype)
            )
            for spec in self.inputs
        )

    def make_dynamic(self, spec: Input, axis: int, name: str | None, **facts: int | None) -> None:
        if not -len(spec.dims) <= axis < len(spec.dims):
            raise StageError(f"axis {axis} is to be dynamic, but the input is {spec}.\nCorrect the axis.")
        size = spec.dims[axis]
        known = self.dimensions[size] if isinstance(size, str) else Dynamic(size)
        name = name or (size if isinstance(size, str) else f"{spec.name}_dim_{axis % len(spec.dims)}")
        spec.dims[axis] = name
        self.dimensions.setdefault(name, dataclasses.replace(known, **facts)).is_guess = False  # type: ignore[arg-type]
        self._forget_unused()

    def fix(self, name: str, size: int) -> None:
        for spec in self.inputs:
            spec.dims = [size if dim == name else dim for dim in spec.dims]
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

    def _forget_unused(self) -> None:
        used = {dim for spec in self.inputs for dim in spec.dims}
        self.dimensions = {name: facts for name, facts in self.dimensions.items() if name in used}


def check_unique(names: Sequence[str]) -> None:
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise StageError(
            f'two of the inputs and outputs would be named "{twice[0]}".\n'
            "Give each its own name, with input_names= or outputs=."
        )


def parameters(method: Callable[..., Any]) -> inspect.Signature:
    schema = getattr(method, "schema", None)
    if not isinstance(schema, torch.FunctionSchema):
        return inspect.signature(method)
    return inspect.Signature(
        [
            inspect.Parameter(
                a.name, _POSITIONAL[1], default=None if a.has_default_value() else inspect._empty
            )
            for a in schema.arguments[isinstance(method, torch.ScriptMethod) :]
        ]
    )


def from_examples(method: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Signature:
    """Each tensor among the arguments is an input, named after its parameter. The rest are constants."""

    def described(name: str, value: Any) -> Any:
        def describe(place: Any, leaf: Any) -> Any:
            if not isinstance(leaf, torch.Tensor):
                return leaf
            dims = [size if isinstance(size, int) else str(size) for size in leaf.shape]
            return Input(spelled(place), dtype_name(leaf.dtype), dims)

        return mapped(value, describe, (name,))

    names = positional_names(method, len(args))
    return Signature(tuple(map(described, names, args)), {k: described(k, v) for k, v in kwargs.items()})


def from_declared(
    method: Callable[..., Any], declared: Sequence[Mapping[str, Any]], constants: Mapping[str, Any]
) -> Signature:
    """`declared` has the `place`, `dtype` and `dims` of each input. With no dtype, None is passed there."""
    values = _nested(declared, 0)
    known = parameters(method).parameters
    by_keyword = {name for name, p in known.items() if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}
    free = [name for name, p in known.items() if p.kind in _POSITIONAL and name not in constants]
    kinds = {p.kind for p in known.values()}
    is_one_container = len(values) == 1 and not isinstance(next(iter(values.values())), Input)
    args: list[Any] = []
    kwargs = {}
    if values.keys() <= by_keyword:
        kwargs = values
    elif len(free) == 1 and _is_container(method, free[0]) and not is_one_container:
        args = [values]
    elif len(values) <= len(free):
        # By name, so that a constant in the middle keeps its place.
        if set(free) <= by_keyword and constants:
            kwargs = dict(zip(free, values.values(), strict=False))
        else:
            args = list(values.values())
    elif inspect.Parameter.VAR_POSITIONAL in kinds:
        args = list(values.values())
    elif inspect.Parameter.VAR_KEYWORD in kinds:
        kwargs = values
    else:
        args = [values] if len(free) == 1 else list(values.values())
    names = positional_names(method, len(args))
    return Signature(
        tuple(_as_annotated(method, name, value) for name, value in zip(names, args, strict=True)),
        {name: _as_annotated(method, name, value) for name, value in kwargs.items()},
    )


def check_call(method: Callable[..., Any], name: str, signature: Signature) -> None:
    known = parameters(method)
    try:
        known.bind(*signature.args, **signature.kwargs)
    except TypeError as error:
        stray = [key for key in signature.kwargs if key not in known.parameters]
        hint = suggest(stray[0], known.parameters) if stray else ""
        given = ", ".join(spec.name for spec in signature.inputs)
        raise StageError(
            f"{name}({', '.join(known.parameters)}) cannot be called with ({given}): {error}.{hint}\n"
            "Give each tensor in inputs=, and each constant argument in kwargs=."
        ) from error


def apply_dynamic_shapes(method: Callable[..., Any], signature: Signature, shapes: Any) -> None:
    """`shapes` mirrors the arguments, by name or in order, as for `torch.export.export`."""
    names = positional_names(method, len(signature.args))
    arguments = dict(zip(names, signature.args, strict=True)) | signature.kwargs
    if isinstance(shapes, Mapping):
        arguments = {spec.name: spec for spec in signature.inputs} | arguments
    _apply_shape(signature, arguments, shapes, "dynamic_shapes")


def positional_names(method: Callable[..., Any], count: int) -> list[str]:
    known = parameters(method).parameters.values()
    names = [p.name for p in known if p.kind in _POSITIONAL]
    rest = next((p.name for p in known if p.kind == p.VAR_POSITIONAL), "args")
    return [*names, *(f"{rest}_{index}" for index in range(count))][:count]


def _apply_shape(signature: Signature, value: Any, shape: Any, where: str) -> None:
    if shape is None or (not isinstance(value, Input) and not _holds_input(value)):
        return
    if not isinstance(shape, Mapping | list | tuple):
        raise StageError(f'{where} is {shape!r}.\nGive a dict of axes, such as {{0: "batch"}}.')
    entries = shape.items() if isinstance(shape, Mapping) else enumerate(shape)
    if isinstance(value, Input):
        for axis, dim in entries:
            _apply_dim(signature, value, axis, dim, where)
        return
    parts = value if isinstance(value, Mapping) else vars(value) if dataclasses.is_dataclass(value) else None
    in_order = list(value if parts is None else parts.values())
    by_key = dict(enumerate(in_order)) | dict(parts or {})
    for key, entry in entries:
        if key in by_key:
            _apply_shape(signature, by_key[key], entry, f"{where}[{key!r}]")
        elif entry is not None:
            known = [name for name in by_key if isinstance(name, str)]
            raise StageError(
                f"{where} has {key!r}, which is not among the arguments.{suggest(str(key), known)}\n"
                f"They are: {', '.join(known) or len(in_order)}."
            )


def _apply_dim(signature: Signature, spec: Input, axis: Any, dim: Any, where: str) -> None:
    """`dim` is a name, a `torch.export.Dim` or one of its hints. An empty name is `Dim.DYNAMIC`."""
    hint = getattr(getattr(dim, "type", None), "name", None)
    if not isinstance(axis, int):
        raise StageError(f"{where} has the key {axis!r}, but {spec.name} is a tensor.\nUse axis numbers.")
    if dim is None or isinstance(dim, int) or hint == "STATIC":
        return
    limits = {"low": getattr(dim, "min", None), "high": getattr(dim, "max", None)}
    bounds = {end: size for end, size in limits.items() if isinstance(size, int) and size > 0}
    signature.make_dynamic(
        spec, axis, dim if isinstance(dim, str) else getattr(dim, "__name__", None), **bounds
    )
    signature.dimensions[str(spec.dims[axis])].is_guess = hint == "AUTO"


def _holds_input(value: Any) -> bool:
    return any(isinstance(leaf, Input) for _, leaf in leaves(value))


def _nested(declared: Sequence[Mapping[str, Any]], depth: int) -> Any:
    if declared and len(declared[0]["place"]) == depth:
        (leaf,) = declared
        return leaf["dtype"] and Input(spelled(leaf["place"]), leaf["dtype"], leaf["dims"])
    keys = dict.fromkeys(leaf["place"][depth] for leaf in declared)
    parts = {
        key: _nested([leaf for leaf in declared if leaf["place"][depth] == key], depth + 1) for key in keys
    }
    return list(parts.values()) if any(isinstance(key, int) for key in keys) else parts


def _annotation(method: Callable[..., Any], name: str) -> Any:
    try:
        hint = typing.get_type_hints(method).get(name)
    except (NameError, TypeError):
        return None
    # `Batch | None` is a Batch here.
    options = [option for option in typing.get_args(hint) if option is not type(None)]
    is_optional = len(options) == 1 and typing.get_origin(hint) in (typing.Union, UnionType)
    hint = options[0] if is_optional else hint
    return typing.get_origin(hint) or hint


def _is_container(method: Callable[..., Any], name: str) -> bool:
    kind = _annotation(method, name)
    return isinstance(kind, type) and (dataclasses.is_dataclass(kind) or issubclass(kind, Mapping | Sequence))


def _as_annotated(method: Callable[..., Any], name: str, value: Any) -> Any:
    """A rules file can only write a dict where the method wants a dataclass, a named tuple or a list."""
    kind = _annotation(method, name)
    if not isinstance(value, dict) or not isinstance(kind, type):
        return value
    if not dataclasses.is_dataclass(kind) and not hasattr(kind, "_fields"):
        return list(value.values()) if issubclass(kind, Sequence) else value
    try:
        return kind(**value)
    except TypeError as error:
        raise StageError(f"{name} is a {kind.__name__}: {error}.\nName the inputs as its fields.") from error
