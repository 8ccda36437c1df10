"""Finds the layers of a quantized TFLite model that lose most, by running each beside its float form."""

import copy
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeAlias

from modelmake.runtime.tensors import Values
from modelmake.runtime.tflite import LiteRTModel
from modelmake.stages.quantize.layer_loss import Loss, layer_loss, worst_layers
from modelmake.stages.tflite.flatbuffer import Flatbuffer, dtype_of
from modelmake.stages.tflite.masks import Masks

Namer: TypeAlias = Callable[[Flatbuffer, Any], str | None]
"""The layer that an operator of the float model belongs to, if that is known."""

_CONVERSIONS = ("QUANTIZE", "DEQUANTIZE")
# Operators that compute nothing. The rounding of a value that they pass on counts for its reader.
_MOVES = (*_CONVERSIONS, "RESHAPE", "TRANSPOSE", "SQUEEZE", "EXPAND_DIMS", "PAD", "SLICE", "STRIDED_SLICE")


def locate(source: Path, quantized: Path, feeds: Values, namer: Namer, scratch: Path) -> str | None:
    """Give each operator the float model's own values as inputs, so that what it loses is its own doing."""
    exact, narrow = Flatbuffer.mapped(source), Flatbuffer.mapped(quantized)
    pairs = _counterparts(exact, narrow)
    if not pairs:
        return None
    layers = _layers(exact, namer)
    expected = _run(
        Flatbuffer.mapped(source), feeds, scratch, exposed={_given(index): index for index in pairs}
    )
    actual = _run(narrow, {**feeds, **expected}, scratch, exposed=_cut(narrow, pairs))
    # A layer is to blame for the rounding of its result, so its readers start from the rounded one in both.
    rounded = {name: actual[name] for name in expected}
    wanted = _run(exact, {**feeds, **rounded}, scratch, exposed=_cut(exact, {i: i for i in pairs}))
    return worst_layers(
        Loss(layer_loss(feeds, "", actual[_own(index)], wanted[_own(index)]), *layers[index])
        for index in pairs
    )


def _counterparts(exact: Flatbuffer, narrow: Flatbuffer) -> dict[int, int]:
    """For each float tensor that a layer computes, the tensor that it computes in the quantized model."""
    producers = {index: operator for operator in narrow.main.operators for index in operator.outputs}
    by_name = {narrow.main.tensors[index].name: index for index in producers}
    # The quantizer has changed the fill of a mask on purpose.
    carriers = Masks(exact).carriers
    pairs = {}
    for operator in exact.main.operators:
        for index in () if exact.kind(operator) in _MOVES else operator.outputs:
            tensor = exact.main.tensors[index]
            if dtype_of(tensor) != "float32" or index in carriers or tensor.name not in by_name:
                continue
            other = by_name[tensor.name]
            # An output's name has moved to the end of its conversions.
            while narrow.kind(producers[other]) in _CONVERSIONS and producers[other].inputs[0] in producers:
                other = producers[other].inputs[0]
            pairs[int(index)] = int(other)
    return pairs


def _layers(file: Flatbuffer, namer: Namer) -> dict[int, tuple[str, str]]:
    """For each computed tensor, the name and a description of its layer."""
    layers: dict[int, tuple[str, str]] = {}
    places: dict[int, tuple[int, str]] = {}
    for position, operator in enumerate(file.main.operators):
        kind = file.kind(operator)
        place = max((places[index] for index in operator.inputs if index in places), default=(-1, ""))
        if kind not in _MOVES and (name := namer(file, operator)):
            place, layer = (position, name), (name, kind)
        else:
            layer = f"operator {position}", f'{kind}, after "{place[1]}"' if place[1] else kind
        places |= dict.fromkeys(operator.outputs, place)
        layers |= dict.fromkeys(operator.outputs, layer)
    return layers


def _given(index: int) -> str:
    return f"modelmake/given/{index}"


def _own(index: int) -> str:
    return f"modelmake/computed/{index}"


def _cut(file: Flatbuffer, pairs: Mapping[int, int]) -> dict[str, int]:
    """Make inputs of the tensors in `pairs.values()`. Returns them, and the copies that are now computed."""
    tensors, copies = file.main.tensors, {}
    exposed: dict[str, int] = {}
    for index, own in pairs.items():
        copies[own] = len(tensors)
        tensors.append(copy.copy(tensors[own]))
        file.main.inputs.append(own)
        exposed |= {_given(index): own, _own(index): copies[own]}
    for operator in file.main.operators:
        operator.outputs = [copies.get(index, index) for index in operator.outputs]
    return exposed


def _run(file: Flatbuffer, feeds: Values, scratch: Path, *, exposed: Mapping[str, int]) -> Values:
    """Run `file` with the tensors `exposed` as its outputs, under those names."""
    from ai_edge_litert.interpreter import OpResolverType

    for name, index in exposed.items():
        file.main.tensors[index].name = name.encode()
    file.main.outputs, file.model.signatureDefs = list(exposed.values()), None
    # LiteRT's own kernels compute each operator as it is written, where a delegate may fuse several.
    options = {"experimental_op_resolver_type": OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES}
    with tempfile.NamedTemporaryFile(dir=scratch, suffix=".tflite") as altered:
        altered.write(file.serialized())
        altered.flush()
        return LiteRTModel(Path(altered.name), session_options=options).run(feeds)
