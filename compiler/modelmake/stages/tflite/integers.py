"""Puts integers where ai-edge-quantizer leaves floats that LiteRT has no need of."""

import copy
from collections.abc import Sequence

from modelmake.stages.tflite.flatbuffer import Flatbuffer, as_steps, dtype_of, shape_of

_RANKINGS = ("ARG_MAX", "ARG_MIN", "TOPK_V2")


def rank_steps(file: Flatbuffer) -> None:
    """The largest of the integers is the largest of the numbers that they stand for."""
    tensors, users = file.main.tensors, file.consumers()
    for widening in [operator for operator in file.main.operators if file.kind(operator) == "DEQUANTIZE"]:
        steps, real = widening.inputs[0], widening.outputs[0]
        rankings = [user for user in users.get(real, ()) if file.kind(user) in _RANKINGS]
        if not rankings or dtype_of(tensors[steps]) != "int8" or len(tensors[steps].quantization.scale) > 1:
            continue
        for ranking in rankings:
            ranking.opcodeIndex, ranking.inputs = file.code(file.kind(ranking), 2), [steps, ranking.inputs[1]]
            if file.kind(ranking) == "TOPK_V2":
                values, indices = ranking.outputs
                picked = file.add_tensor("int8", shape_of(tensors[values]))
                tensors[picked].quantization = tensors[steps].quantization
                ranking.outputs = [picked, indices]
                after = file.main.operators.index(ranking) + 1
                file.main.operators.insert(after, file.operator("DEQUANTIZE", [picked], values, version=2))
        if len(rankings) == len(users[real]) and real not in file.main.outputs:
            file.main.operators.remove(widening)


def cast_to_steps(file: Flatbuffer) -> None:
    """Bytes, such as pixels, that are cast to float only to be quantized, are integers with a scale of 1."""
    tensors, users = file.main.tensors, file.consumers()
    for cast in [operator for operator in file.main.operators if file.kind(operator) == "CAST"]:
        given, real = dtype_of(tensors[cast.inputs[0]]), cast.outputs[0]
        if (
            given not in ("uint8", "int8")
            or dtype_of(tensors[real]) != "float32"
            or real in file.main.outputs
        ):
            continue
        uses = {(file.kind(user), dtype_of(tensors[user.outputs[0]])) for user in users.get(real, ())}
        if uses == {("QUANTIZE", "int8")}:
            as_steps(tensors[real], given)
            cast.builtinOptionsType, cast.builtinOptions = 0, None


def quantize_unused_inputs(file: Flatbuffer) -> None:
    users = file.consumers()
    for index in file.main.inputs:
        if index not in users and dtype_of(file.main.tensors[index]) == "float32":
            as_steps(file.main.tensors[index], "int8")


def quantize_outputs(file: Flatbuffer, ranges: Sequence[Sequence[float] | None]) -> None:
    """The quantizer passes over an output that a float operator reads too. `ranges` has each output's."""
    tensors, outputs = file.main.tensors, file.main.outputs
    widened = {op.outputs[0]: op.inputs[0] for op in file.main.operators if file.kind(op) == "DEQUANTIZE"}
    for position, (real, bounds) in enumerate(zip(list(outputs), ranges, strict=True)):
        if bounds is None or dtype_of(tensors[real]) != "float32":
            continue
        steps = widened.get(real, real)
        if dtype_of(tensors[steps]) != "int8" or steps in (*file.main.inputs, *outputs):
            low, high = bounds
            scale = (high - low) / 255 or 1.0
            steps = file.add_tensor("int8", shape_of(tensors[real]))
            as_steps(tensors[steps], "int8", scale, round(-low / scale) - 128)
            file.add_operator("QUANTIZE", [real], steps)
        outputs[position] = steps


def make_unsigned(file: Flatbuffer, side: str) -> None:
    """The quantizer knows only int8. uint8 has the same scale, with every number 128 higher."""
    edges = getattr(file.main, side)
    for position, inner in enumerate(edges):
        tensor = file.main.tensors[inner]
        if dtype_of(tensor) == "int8" and tensor.quantization and tensor.quantization.scale is not None:
            edges[position] = outer = file.add_tensor("uint8", shape_of(tensor))
            file.main.tensors[outer].quantization = shifted = copy.copy(tensor.quantization)
            shifted.zeroPoint = [int(tensor.quantization.zeroPoint[0]) + 128]
            if side == "inputs":
                file.add_operator("QUANTIZE", [outer], inner, first=True)
            else:
                file.add_operator("QUANTIZE", [inner], outer)
