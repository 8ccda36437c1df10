"""Makes inputs that suit models of different formats alike."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import islice, product

import numpy as np

from modelmake.core.base.errors import StageError, suggest
from modelmake.runtime import CannotRunHere, InputError, Model, ModelError, TensorSpec
from modelmake.runtime.decoding import Decoding, positions
from modelmake.runtime.model import decoding_parts
from modelmake.runtime.tensors import Array, Values
from modelmake.stage_args.onnx import FixedShapes
from modelmake.stage_args.samples import TOKEN_INPUTS
from modelmake.stages.measure.loading import Loaded
from modelmake.stages.onnx.slots import Dimension
from modelmake.stages.verify.feeds import Style, seeded
from modelmake.stages.verify.interface import Interface
from modelmake.stages.verify.sizes import Dimensions, Sizes

_STYLES = (Style(padded=False), Style(padded=False, integers="binary"), Style(padded=False, integers="zeros"))
_MOST_GUESSES = 12


def sources_of(inputs: Sequence[TensorSpec], names: Sequence[str]) -> dict[str, str]:
    """For each input, the array among `names` that it takes. An only input takes an only array."""
    if len(inputs) == len(names) == 1:
        return {inputs[0].name: names[0]}
    return {spec.name: spec.name for spec in inputs if spec.name in names}


def fitted(inputs: Sequence[TensorSpec], arrays: Values) -> dict[str, Array]:
    """Arrays as the inputs of a model: in its layout, with tokens padded or cut to its length.

    The size of the batch is left as it is. Raises `InputError` if they do not fit otherwise.
    """
    given = {name: np.asarray(arrays[source]) for name, source in sources_of(inputs, list(arrays)).items()}
    if "input_ids" in given:
        given.setdefault("attention_mask", np.ones_like(given["input_ids"]))
        given.setdefault("token_type_ids", np.zeros_like(given["input_ids"]))
    feeds = {}
    for spec in inputs:
        if spec.name == "position_ids" and spec.name not in given and "attention_mask" in given:
            array = _to_length(spec, positions(given["attention_mask"]))
        elif spec.name in given:
            array = given[spec.name]
            array = _to_length(spec, array) if spec.name in TOKEN_INPUTS else _laid_out(spec, array)
        else:
            held = ", ".join(f'"{name}"' for name in arrays) or "its label"
            raise InputError(
                f'it has no array "{spec.name}", only {held}.{suggest(spec.name, arrays)}\n'
                "Name each array as the input that it is for."
            )
        feeds[spec.name] = spec.cast(array)
        if not _fits_but_for_batch(spec, array.shape):
            raise spec.misfit(array)
    return feeds


def common_feeds(models: Sequence[Loaded], shapes: FixedShapes, rows: int = 1) -> list[dict[str, Array]]:
    """The same seeded values as the inputs of each model, at `shapes` or else at sizes that all take."""
    _check_names(models, shapes)
    first, refusal = replace(models[0], interface=_narrowest(models)), None
    dimensions = Dimensions(first.interface)
    fixed = {name: size for other in models[1:] for name, size in _fixed_by(other, first).items()}
    fixed |= _given(first, shapes)
    guesses = islice(dimensions.examples(), _MOST_GUESSES)
    distinct = dict.fromkeys(
        tuple((dimensions.batched(guess, count) | fixed).items()) for guess in guesses for count in (rows, 1)
    )
    for sizes, style in product(distinct, _STYLES):
        values = seeded(first.interface, dimensions.shapes(dict(sizes)), style)
        try:
            each = [values, *(in_order(other.interface.inputs, values) for other in models[1:])]
            for loaded, feeds in zip(models, each, strict=True):
                _check_sizes(loaded, feeds, shapes)
                call_of(loaded.model, feeds)()
        except CannotRunHere:
            raise
        except (ModelError, InputError) as error:
            refusal = refusal or error
        else:
            return each
    raise StageError(
        f"no inputs were found that {'the model takes' if len(models) == 1 else 'all the models take'}: "
        f"{refusal}\nGive sizes that fit: shapes= for a gate, or --shape for compare."
    )


def in_order(inputs: Sequence[TensorSpec], values: Values) -> dict[str, Array]:
    """`fitted`, for the inputs of another model. If their names are not this one's, they go by position."""
    if len(inputs) == len(values) and not any(spec.name in values for spec in inputs):
        values = {spec.name: value for spec, value in zip(inputs, values.values(), strict=True)}
    return fitted(inputs, values)


def call_of(model: Model, feeds: Values) -> Callable[[], Values]:
    """One call of a model. That of an encoder-decoder is its encoder and the first step of its decoder."""
    if len(model.parts) == 1:
        return lambda: model.run(feeds)
    parts = decoding_parts(model)
    first = np.zeros((len(next(iter(feeds.values()))), 1), np.int64)
    return lambda: {"logits": Decoding(parts, feeds).step(first)}


def _fits_but_for_batch(spec: TensorSpec, shape: tuple[int, ...]) -> bool:
    batch = (spec.shape or (None,))[0]
    return spec.fits((batch, *shape[1:]) if shape and isinstance(batch, int) else shape)


def _laid_out(spec: TensorSpec, array: Array) -> Array:
    """An image with its channels at the other end, if only that fits."""
    if array.ndim == 4 and not _fits_but_for_batch(spec, array.shape):
        for moved in (array.transpose(0, 2, 3, 1), array.transpose(0, 3, 1, 2)):
            if _fits_but_for_batch(spec, moved.shape):
                return np.ascontiguousarray(moved)
    return array


def _to_length(spec: TensorSpec, tokens: Array) -> Array:
    length = (spec.shape or (None,))[-1]
    if not isinstance(length, int) or tokens.ndim != 2:
        return tokens
    return np.pad(tokens[:, :length], [(0, 0), (0, max(length - tokens.shape[1], 0))])


def _narrowest(models: Sequence[Loaded]) -> Interface:
    """The first model's inputs, within the ranges and the tables of them all."""
    dimensions: dict[str, Dimension] = {}
    limits: dict[str, int] = {}
    for loaded in models:
        for name, new in loaded.interface.dimensions.items():
            old = dimensions.get(name, new)
            high = min(filter(None, (old.high, new.high)), default=None)
            dimensions[name] = Dimension(
                old.example or new.example, max(old.low or 0, new.low or 0) or old.low, high
            )
        limits = {**loaded.interface.index_limits, **limits}
    return replace(models[0].interface, dimensions=dimensions, index_limits=limits)


def _fixed_by(other: Loaded, first: Loaded) -> Sizes:
    """The sizes that the fixed inputs of `other` give to the dimensions of `first`."""
    theirs, sizes = {spec.name: spec for spec in other.interface.inputs}, Sizes()
    for spec, same_place in zip(first.interface.inputs, other.interface.inputs, strict=False):
        shape = theirs.get(spec.name, same_place).shape or ()
        layouts = [shape, (shape[0], shape[3], *shape[1:3])] if len(shape) == 4 else [shape]
        for layout in (layout for layout in layouts if len(layout) == len(spec.shape or ())):
            pairs = list(zip(spec.shape or (), layout, strict=True))
            if all(ours == size for ours, size in pairs if isinstance(ours, int) and isinstance(size, int)):
                named = zip(spec.dimension_names(), layout, strict=True)
                sizes |= {name: size for name, size in named if isinstance(size, int)}
                break
    return {name: size for name, size in sizes.items() if name in Dimensions(first.interface).names}


def _given(loaded: Loaded, shapes: FixedShapes) -> Sizes:
    dimensions = Dimensions(loaded.interface)
    whole = {name: tuple(shape) for name, shape in shapes.items() if not isinstance(shape, int)}
    named = {
        name: size for name, size in shapes.items() if isinstance(size, int) and name in dimensions.names
    }
    return dimensions.measure(whole) | named


def _check_names(models: Sequence[Loaded], shapes: FixedShapes) -> None:
    names = dict.fromkeys(name for loaded in models for name in Dimensions(loaded.interface).names)
    inputs = dict.fromkeys(spec.name for loaded in models for spec in loaded.interface.inputs)
    for name, size in shapes.items():
        what, known = ("dynamic dimension", names) if isinstance(size, int) else ("input", inputs)
        # A converter has fixed the sizes and dropped their names. One gate may still serve all variants.
        axes = slice(1) if name.startswith("batch") else slice(1, None)
        is_met = not names and any(size in (spec.shape or ())[axes] for spec in models[-1].interface.inputs)
        if name not in known and not is_met:
            remedy = f"It has: {', '.join(known)}." if known else "Its sizes are fixed at others."
            raise StageError(
                f'shapes has "{name}", which is no {what} of the model.{suggest(name, known)}\n{remedy}'
            )


def _check_sizes(loaded: Loaded, feeds: Mapping[str, Array], shapes: FixedShapes) -> None:
    """Refuse to run a model at other sizes than it was built for, or than were asked for."""
    for spec in loaded.interface.inputs:
        if not spec.fits(feeds[spec.name].shape):
            raise spec.misfit(feeds[spec.name])
        wanted = shapes.get(spec.name)
        if isinstance(wanted, list) and sorted(wanted) != sorted(feeds[spec.name].shape):
            raise InputError(f'input "{spec.name}" is {spec}, and cannot have the shape {wanted}.')
    dimensions = Dimensions(loaded.interface)
    sizes = dimensions.measure({name: array.shape for name, array in feeds.items()})
    for name, size in _given(loaded, shapes).items():
        if sizes.get(name, size) != size or not dimensions.allows(name, size):
            raise InputError(f'"{name}" cannot be {size}.')
