"""Fits declared or example inputs to the parameters of the method that is exported."""

import dataclasses
import inspect
import typing
from collections.abc import Callable, Mapping, Sequence
from types import UnionType
from typing import Any

import torch

from modelmake.core.base.errors import StageError, suggest
from modelmake.stage_args.export import DeclaredInput
from modelmake.stages.torch.containers import mapped, spelled
from modelmake.stages.torch.signature import Input, Signature
from modelmake.stages.torch.tensors import dtype_name

_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


def parameters(method: Callable[..., Any]) -> inspect.Signature:
    """The parameters of a Python or TorchScript function, without `self`."""
    schema = getattr(method, "schema", None)
    if not isinstance(schema, torch.FunctionSchema):
        return inspect.signature(method)
    arguments = schema.arguments[1:] if isinstance(method, torch.ScriptMethod) else schema.arguments
    kind, required = inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.empty
    return inspect.Signature(
        [
            inspect.Parameter(a.name, kind, default=None if a.has_default_value() else required)
            for a in arguments
        ]
    )


def from_examples(method: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Signature:
    """The signature that example arguments imply.

    Each tensor among them is an input, named after its parameter. The rest are constants.
    """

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
    method: Callable[..., Any], declared: Sequence[DeclaredInput], constants: Mapping[str, Any]
) -> Signature:
    """The signature that passes the `declared` inputs to the parameters of `method`."""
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


def positional_names(method: Callable[..., Any], count: int) -> list[str]:
    known = parameters(method).parameters.values()
    names = [p.name for p in known if p.kind in _POSITIONAL]
    rest = next((p.name for p in known if p.kind == p.VAR_POSITIONAL), "args")
    return [*names, *(f"{rest}_{index}" for index in range(count))][:count]


def _nested(declared: Sequence[DeclaredInput], depth: int) -> Any:
    """The lists and dicts that hold the inputs at their places, from the key at `depth` on."""
    if declared and len(declared[0]["place"]) == depth:
        (leaf,) = declared
        return leaf["dtype"] and Input(spelled(leaf["place"]), leaf["dtype"], leaf["dims"])
    groups: dict[Any, list[DeclaredInput]] = {}
    for leaf in declared:
        groups.setdefault(leaf["place"][depth], []).append(leaf)
    parts = {key: _nested(group, depth + 1) for key, group in groups.items()}
    return list(parts.values()) if any(isinstance(key, int) for key in parts) else parts


def _annotation(method: Callable[..., Any], name: str) -> Any:
    try:
        hint = typing.get_type_hints(method).get(name)
    except (NameError, TypeError):
        return None
    # The hint `Batch | None` counts as `Batch`.
    options = [option for option in typing.get_args(hint) if option is not type(None)]
    is_optional = len(options) == 1 and typing.get_origin(hint) in (typing.Union, UnionType)
    hint = options[0] if is_optional else hint
    return typing.get_origin(hint) or hint


def _is_container(method: Callable[..., Any], name: str) -> bool:
    kind = _annotation(method, name)
    return isinstance(kind, type) and (dataclasses.is_dataclass(kind) or issubclass(kind, Mapping | Sequence))


def _as_annotated(method: Callable[..., Any], name: str, value: Any) -> Any:
    """Turn a rules file's dict into the dataclass, named tuple or list that the parameter `name` wants."""
    kind = _annotation(method, name)
    if not isinstance(value, dict) or not isinstance(kind, type):
        return value
    if not dataclasses.is_dataclass(kind) and not hasattr(kind, "_fields"):
        return list(value.values()) if issubclass(kind, Sequence) else value
    try:
        return kind(**value)
    except TypeError as error:
        raise StageError(f"{name} is a {kind.__name__}: {error}.\nName the inputs as its fields.") from error
