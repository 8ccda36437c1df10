"""Applies torch's `dynamic_shapes` to a signature."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from modelmake.core.base.errors import StageError, suggest
from modelmake.stages.torch.arguments import positional_names
from modelmake.stages.torch.containers import leaves
from modelmake.stages.torch.signature import Input, Signature


def apply_dynamic_shapes(method: Callable[..., Any], signature: Signature, shapes: Any) -> None:
    """Make dimensions dynamic as `shapes` asks.

    It mirrors the arguments, by name or in order, as for `torch.export.export`.
    """
    names = positional_names(method, len(signature.args))
    arguments = dict(zip(names, signature.args, strict=True)) | signature.kwargs
    if isinstance(shapes, Mapping):
        arguments = {spec.name: spec for spec in signature.inputs} | arguments
    _apply_shape(signature, arguments, shapes, "dynamic_shapes")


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
    if dataclasses.is_dataclass(value) and not isinstance(value, Mapping):
        value = vars(value)
    by_name = dict(value) if isinstance(value, Mapping) else {}
    in_order = list(value.values() if isinstance(value, Mapping) else value)
    by_key = dict(enumerate(in_order)) | by_name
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
    """Apply a name, a `torch.export.Dim` or one of its hints to an axis. An empty name is `Dim.DYNAMIC`."""
    hint = getattr(getattr(dim, "type", None), "name", None)
    if not isinstance(axis, int):
        raise StageError(f"{where} has the key {axis!r}, but {spec.name} is a tensor.\nUse axis numbers.")
    if dim is None or isinstance(dim, int) or hint == "STATIC":
        return
    root = getattr(dim, "root", dim)
    limits = {"low": getattr(root, "min", None), "high": getattr(root, "max", None)}
    bounds = {end: size for end, size in limits.items() if isinstance(size, int) and size > 0}
    name = dim if isinstance(dim, str) else getattr(dim, "__name__", None)
    formula = None if root is dim else name
    if isinstance(dim, Mapping):
        formula = dim.get("formula")
    if formula:
        signature.derive(spec, axis, formula, **bounds)
        return
    signature.make_dynamic(spec, axis, name, **bounds)
    if dimension := signature.dimensions.get(str(spec.dims[axis])):
        dimension.is_guess = hint == "AUTO"


def _holds_input(value: Any) -> bool:
    return any(isinstance(leaf, Input) for _, leaf in leaves(value))
