"""Settles the inputs of a TFLite model: every size fixed, and images in the layout that was asked for."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from modelmake.core.base.errors import StageError
from modelmake.runtime.tensors import TensorSpec, is_float
from modelmake.stage_args.dimensions import Relations, is_formula, is_relation, names_of
from modelmake.stage_args.tflite import InputSettings
from modelmake.stages.onnx.shapes import fix_shapes, traced_names
from modelmake.stages.onnx.slots import Dimension

TO_CHANNELS_LAST = (0, 2, 3, 1)
TO_CHANNELS_FIRST = (0, 3, 1, 2)

_MOST_COLOURS = 4


@dataclass(frozen=True)
class FixedInputs:
    declared: Sequence[TensorSpec]
    """The source's inputs. Each formula among their dimensions is known to hold."""
    specs: Sequence[TensorSpec]
    """The inputs in the source's layout, with no dynamic dimension."""
    channels_last: list[str]
    """The inputs whose channels are moved to the end."""
    doubts: list[str]
    """Warnings about what was guessed."""

    def as_laid_out(self) -> list[TensorSpec]:
        return [
            replace(spec, shape=tuple(spec.shape[axis] for axis in TO_CHANNELS_LAST))
            if spec.name in self.channels_last and spec.shape
            else spec
            for spec in self.specs
        ]

    def described(self) -> dict[str, Any]:
        return {
            "inputs": [asdict(spec) for spec in self.specs],
            "declared": {spec.name: spec.shape for spec in self.declared},
            "channels_last": self.channels_last,
        }


def fixed_inputs(
    inputs: Sequence[TensorSpec],
    dimensions: Mapping[str, Dimension],
    settings: InputSettings,
    *,
    images_are_last: bool = False,
) -> FixedInputs:
    """Apply the rule's `settings`. `images_are_last` is the usual layout of the source's framework."""
    shapes, layout = settings.shapes, settings.layout
    declared = [_named(spec, shapes) for spec in inputs]
    dims = {spec.name: list(spec.shape or ()) for spec in declared}
    relations = Relations(dims, traced_names(dimensions))
    if not settings.strict_shapes:
        known = {*dims, *relations.names, *(size for sizes in dims.values() for size in sizes)}
        shapes = {name: size for name, size in shapes.items() if name in known}
    fixed, _ = fix_shapes(dims, dimensions, shapes)
    specs = [replace(spec, shape=tuple(fixed[spec.name])) for spec in declared]
    _refuse_open(specs, dimensions, shapes)
    images = [spec for spec in specs if layout == "nhwc" and _is_image(spec)]
    if layout == "nhwc" and not images:
        raise StageError(
            f'layout="nhwc" is for images, and no input is one: {_listed(specs)}.\nLeave layout out.'
        )
    unusual = [spec for spec in images if _breaks_habit(spec, images_are_last)]
    moved = [spec.name for spec in images if (spec in unusual) == images_are_last]
    verdict = "channels-first, and is moved" if images_are_last else "channels-last already, and is left"
    doubts = [f'layout="nhwc": by its sizes, {_listed([spec])} is {verdict}' for spec in unusual]
    return FixedInputs([_unlabelled(spec, relations.formulas) for spec in declared], specs, moved, doubts)


def _named(spec: TensorSpec, shapes: Mapping[str, Any]) -> TensorSpec:
    if not spec.is_tensor:
        raise StageError(f'input "{spec.name}" is a {spec.dtype}, and TFLite takes only tensors.')
    if spec.shape is None:
        if isinstance(shapes.get(spec.name, 0), int):
            raise StageError(
                f'the rank of input "{spec.name}" is not known.\n'
                f'Give its whole shape, as in shapes={{"{spec.name}": [1, 3, 224, 224]}}.'
            )
        return replace(spec, shape=(None,) * len(shapes[spec.name]))
    sizes = [None if size == "?" else size for size in spec.shape]
    # An input whose whole shape is given may differ from the others in its leading size.
    if sizes[:1] == [None] and spec.name not in shapes:
        sizes[0] = "batch"
    return replace(spec, shape=tuple(sizes))


def _unlabelled(spec: TensorSpec, formulas: Sequence[str]) -> TensorSpec:
    """Leave out each name that looks like a formula, and is not among those that hold."""
    sizes = (None if is_formula(str(size)) and size not in formulas else size for size in spec.shape or ())
    return replace(spec, shape=tuple(sizes))


def _refuse_open(
    specs: Sequence[TensorSpec], dimensions: Mapping[str, Dimension], shapes: Mapping[str, Any]
) -> None:
    left: dict[str, None] = {}
    example = dict(shapes)
    for spec in specs:
        sizes = spec.shape or ()
        guesses = [
            size if isinstance(size, int) else _guess(axis, dimensions.get(size or ""))
            for axis, size in enumerate(sizes)
        ]
        for axis, size in enumerate(sizes):
            if size is None:
                left[f'axis {axis} of "{spec.name}"'], example[spec.name] = None, guesses
            elif isinstance(size, str):
                for name in names_of(size) if is_relation(size, traced_names(dimensions)) else [size]:
                    left[f'"{name}"'], example[name] = None, _guess(axis, dimensions.get(name))
    if left:
        raise StageError(
            f"TFLite needs fixed sizes, and {' and '.join(left)} {'is' if len(left) == 1 else 'are'} left "
            f"open in {_listed(specs)}.\nGive each a size, as in shapes={json.dumps(example)}."
        )


def _guess(axis: int, dimension: Dimension | None) -> int:
    return 1 if axis == 0 else (dimension and dimension.example) or 64


def _is_image(spec: TensorSpec) -> bool:
    is_pixels = is_float(spec.dtype) or spec.dtype == "uint8"
    return is_pixels and len(spec.shape or ()) == 4 and "mask" not in spec.name.lower()


def _breaks_habit(spec: TensorSpec, images_are_last: bool) -> bool:
    """Whether only the axis at the other end can be the colours. In a small board, several could be."""
    is_few = [int(size or 0) <= _MOST_COLOURS for size in (spec.shape or ())[1:]]
    return is_few == [images_are_last, False, not images_are_last]


def _listed(specs: Sequence[TensorSpec]) -> str:
    return ", ".join(f"{spec.name}: {spec}" for spec in specs)
