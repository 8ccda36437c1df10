"""The `shapes` keyword: sizes for dynamic dimensions, by their names or by whole inputs."""

from collections.abc import Mapping, Sequence
from typing import TypeAlias

from modelmake.core.base.errors import StageError, suggest
from modelmake.stages.onnx.slots import Dimension

Dims: TypeAlias = list[int | str | None]


def fix_shapes(
    inputs: Mapping[str, Dims], dimensions: Mapping[str, Dimension], shapes: Mapping[str, int | Sequence[int]]
) -> tuple[dict[str, Dims], dict[str, int]]:
    """Each input's dimensions with the sizes filled in, and the size that each name was given."""
    dynamic = sorted({dim for dims in inputs.values() for dim in dims if isinstance(dim, str)} - {"?"})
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
    for name, size in sizes.items():
        bounds = dimensions.get(name, Dimension())
        if not bounds.allows(size):
            allowed = f"from {bounds.low or 1} " + (f"to {bounds.high}" if bounds.high else "up")
            raise StageError(f'shapes: "{name}" cannot be {size}, since the source takes sizes {allowed}.')
    return {
        name: [sizes.get(dim, dim) if isinstance(dim, str) else dim for dim in dims]
        for name, dims in fixed.items()
    }, sizes


def _assign(sizes: dict[str, int], name: str, size: int) -> None:
    if sizes.setdefault(name, size) != size:
        raise StageError(f'shapes: "{name}" is given two sizes, {sizes[name]} and {size}. Keep one.')
