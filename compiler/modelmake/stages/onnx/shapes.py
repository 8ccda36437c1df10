"""The `shapes` keyword: sizes for dynamic dimensions, by their names or by whole inputs."""

from collections.abc import Mapping, Sequence
from typing import TypeAlias

from modelmake.core.base.errors import StageError, suggest
from modelmake.stage_args.dimensions import Relations, is_relation, names_of, substituted
from modelmake.stages.onnx.slots import Dimension

Dims: TypeAlias = list[int | str | None]


def traced_names(dimensions: Mapping[str, Dimension]) -> set[str]:
    """The dimensions that a trace has declared. Only a formula in these is known to hold."""
    return {name for name, dimension in dimensions.items() if dimension.example is not None}


def sized(
    dim: int | str | None, sizes: Mapping[str, int], dimensions: Mapping[str, Dimension]
) -> int | str | None:
    """A dimension with `sizes` filled in, also where it is a formula."""
    if not isinstance(dim, str) or dim in sizes:
        return sizes[dim] if isinstance(dim, str) else dim
    return substituted(dim, sizes) if is_relation(dim, traced_names(dimensions)) else dim


def fix_shapes(
    inputs: Mapping[str, Dims], dimensions: Mapping[str, Dimension], shapes: Mapping[str, int | Sequence[int]]
) -> tuple[dict[str, Dims], dict[str, int]]:
    """Each input's dimensions with the sizes filled in, and the size that each name was given."""
    relations = Relations(inputs, traced_names(dimensions))
    written = {dim for dims in inputs.values() for dim in dims if isinstance(dim, str)}
    dynamic = sorted({*written, *relations.names} - {"?", *relations.formulas})
    fixed = dict(inputs)
    sizes: dict[str, int] = {}
    for name, given in shapes.items():
        if isinstance(given, int):
            if name not in dynamic:
                known = f"It has: {', '.join(dynamic)}." if dynamic else "It has none with a name."
                raise StageError(
                    f'shapes: the model has no dynamic dimension "{name}".{suggest(name, dynamic)}\n'
                    f'{known} A whole input can be fixed too: shapes={{"input": [1, 3, 224, 224]}}.'
                )
            _assign(sizes, name, given)
            continue
        if name not in inputs:
            raise StageError(f'shapes: the model has no input "{name}".{suggest(name, inputs)}')
        pairs = list(zip(inputs[name], given, strict=False))
        if len(given) != len(inputs[name]) or any(isinstance(dim, int) and dim != n for dim, n in pairs):
            declared = ",".join(str(dim or "?") for dim in inputs[name])
            raise StageError(
                f'shapes: input "{name}" has the shape [{declared}], and cannot be {list(given)}.'
            )
        for dim, size in pairs:
            if isinstance(dim, str) and dim in dynamic:
                _assign(sizes, dim, size)
        fixed[name] = list(given)
    fixed = {
        name: [sizes.get(d, d) if isinstance(d, str) else d for d in dims] for name, dims in fixed.items()
    }
    _solve(relations, inputs, fixed, sizes)
    for name, size in sizes.items():
        bounds = dimensions.get(name, Dimension())
        if not bounds.allows(size) or (size == 0 and bounds.low != 0):
            allowed = f"from {bounds.low or 1} " + (f"to {bounds.high}" if bounds.high else "up")
            raise StageError(f'shapes: "{name}" cannot be {size}, since the source takes sizes {allowed}.')
    return {name: [sized(dim, sizes, dimensions) for dim in dims] for name, dims in fixed.items()}, sizes


def _solve(
    relations: Relations, inputs: Mapping[str, Dims], fixed: Mapping[str, Dims], sizes: dict[str, int]
) -> None:
    """Add to `sizes` the names that follow from the formulas of whole inputs."""
    if fault := relations.fault(fixed):
        raise StageError(f"shapes: {fault}\nCorrect that size, or give sizes to the names only.")
    for name, size in relations.measure(fixed).items():
        _assign(sizes, name, size)
    for tensor, dims in inputs.items():
        for dim, given in zip(dims, fixed[tensor], strict=True):
            is_set = dim in relations.formulas and isinstance(given, int)
            if is_set and (left := [name for name in names_of(str(dim)) if name not in sizes]):
                raise StageError(
                    f'shapes: input "{tensor}" fixes {dim} at {given}, but not its names.\n'
                    f'Give "{left[0]}" a size too.'
                )


def _assign(sizes: dict[str, int], name: str, size: int) -> None:
    if sizes.setdefault(name, size) != size:
        raise StageError(f'shapes: "{name}" is given two sizes, {sizes[name]} and {size}. Keep one.')
