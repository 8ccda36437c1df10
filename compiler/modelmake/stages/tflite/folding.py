"""Folds and fuses a model that was converted without its weights, as the converter would have with them."""

import math
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from modelmake.stages.tflite.flatbuffer import dtype_of, shape_of
from modelmake.stages.tflite.slot_file import SlotFile
from modelmake.stages.tflite.weights import as_fully_connected, is_linear

# A result with more values than this is folded only if the file does not grow.
_LARGE = 512 * 512
# Operators that have subgraphs or a state, or that are random.
_UNFOLDED = ("IF", "WHILE", "STABLEHLO", "CALL", "VAR", "ASSIGN", "READ", "RANDOM", "MULTINOMIAL")
_RESHAPES = ("RESHAPE", "SQUEEZE", "EXPAND_DIMS")
# For each layer: the place of its bias, its filter's axis of output channels, and the version that has both.
_LAYERS = {
    "CONV_2D": (2, 0, 1),
    "DEPTHWISE_CONV_2D": (2, 3, 1),
    "FULLY_CONNECTED": (2, 0, 1),
    "TRANSPOSE_CONV": (3, 0, 4),
}
_ARITHMETIC = {"ADD": "add", "SUB": "subtract", "MUL": "multiply"}
_KEEPS_DIMENSIONS = 5


def fold_and_fuse(model: SlotFile) -> None:
    """Move the operators that compute on weights alone into recipes, and fuse what then can be."""
    main = model.file.main
    main.operators = [operator for operator in main.operators if not _folded(model, operator)]
    _make_linear(model)
    _invert_divisors(model)
    _fuse_layers(model)


def _folded(model: SlotFile, operator: Any) -> bool:
    file, inputs = model.file, [index for index in operator.inputs or () if index >= 0]
    slots, kind = [index for index in dict.fromkeys(inputs) if index in model.slots], file.kind(operator)
    if not slots or not all(map(model.is_constant, inputs)) or kind.startswith(_UNFOLDED):
        return False
    results = [file.main.tensors[index] for index in operator.outputs]
    sizes = [math.prod(shape_of(tensor)) for tensor in results]
    given = sum(math.prod(shape_of(file.main.tensors[index])) for index in inputs)
    is_dynamic = any(-1 in (tensor.shapeSignature or ()) for tensor in results)
    is_returned = any(index in file.main.outputs for index in operator.outputs)
    if is_dynamic or is_returned or not all(sizes) or sum(sizes) > max(given, _LARGE):
        return False
    if kind in _RESHAPES and slots == inputs[:1]:
        model.derive("convert", slots, operator.outputs)
    else:
        model.derive(
            "run_litert", slots, operator.outputs, model=bytes(file.alone(operator, slots).serialized())
        )
    return True


def _make_linear(model: SlotFile) -> None:
    """Turn products with a weight into FULLY_CONNECTED, which can take in a bias."""
    file = model.file
    for index, readers in file.consumers().items():
        weight, matrices = file.main.tensors[index], dict[bool, int]()
        is_weight = index in model.slots and dtype_of(weight) == "float32"
        for product in (reader for reader in readers if is_weight and is_linear(file, reader, index)):
            if (
                is_transposed := bool(product.builtinOptions and product.builtinOptions.adjY)
            ) not in matrices:
                shape, order = shape_of(weight)[-2:], [0, 1] if is_transposed else [1, 0]
                matrices[is_transposed] = file.add_tensor("float32", [shape[axis] for axis in order])
                model.derive("rearrange", [index], [matrices[is_transposed]], shape=shape, order=order)
            as_fully_connected(file, product, matrices[is_transposed])


def _invert_divisors(model: SlotFile) -> None:
    """Multiply by a weight's reciprocal, in place of dividing by it. DIV is slow, and has no integer form."""
    file = model.file
    for operator in file.main.operators:
        if file.kind(operator) != "DIV" or (divisor := operator.inputs[1]) not in model.slots:
            continue
        if dtype_of(tensor := file.main.tensors[divisor]) == "float32":
            model.derive("reciprocal", [divisor], [factor := file.add_tensor("float32", shape_of(tensor))])
            options = schema.MulOptionsT()
            options.fusedActivationFunction = getattr(operator.builtinOptions, "fusedActivationFunction", 0)
            product = file.operator("MUL", [operator.inputs[0], factor], operator.outputs[0], options)
            vars(operator).update(vars(product))


def _fuse_layers(model: SlotFile) -> None:
    """Fuse into each convolution and linear layer the arithmetic by channel that follows it."""
    file = model.file
    readers, fused = file.consumers(), set()
    for layer in file.main.operators:
        while file.kind(layer) in _LAYERS and (result := layer.outputs[0]) not in file.main.outputs:
            if len(readers.get(result, ())) != 1:
                break
            (after,), is_shared = readers[result], len(readers.get(layer.inputs[1], ())) > 1
            if not (_fuse_arithmetic(model, layer, after, is_shared) or _fuse_reshape(model, layer, after)):
                break
            # The converter names a fused result after all its parts, too.
            new, old = (file.main.tensors[index] for index in (after.outputs[0], result))
            new.name += b"" if old.name in new.name else b";" + old.name
            layer.outputs = after.outputs
            fused.add(id(after))
    file.main.operators = [operator for operator in file.main.operators if id(operator) not in fused]


def _fuse_arithmetic(model: SlotFile, layer: Any, after: Any, is_shared: bool) -> bool:
    """A filter that other layers share is not scaled, since it would be stored twice."""
    file, tensors, result = model.file, model.file.main.tensors, layer.outputs[0]
    kind, (place, axis, version) = file.kind(after), _LAYERS[file.kind(layer)]
    if kind not in _ARITHMETIC or layer.builtinOptions.fusedActivationFunction:
        return False
    is_first, is_scaling = after.inputs[0] == result, kind == "MUL"
    other, shape = after.inputs[is_first], shape_of(tensors[result])
    inputs, operand = [*layer.inputs, -1][: place + 1], shape_of(tensors[other])
    constants = [index for index in (other, inputs[1], inputs[place]) if index >= 0]
    if not (
        all(model.is_constant(index) and dtype_of(tensors[index]) == "float32" for index in constants)
        and (is_first or kind != "SUB")
        and math.prod(operand[:-1]) == 1
        and shape_of(tensors[after.outputs[0]]) == shape
        and not (is_scaling and is_shared)
    ):
        return False
    if inputs[place] < 0:
        inputs[place] = file.add_tensor("float32", shape[-1:], np.zeros(shape[-1], np.float32))
    for changed, channels in [(place, -1), *([(1, axis)] if is_scaling else [])]:
        new = file.add_tensor("float32", shape[-1:] if changed == place else shape_of(tensors[inputs[1]]))
        model.derive(
            "by_channel", [inputs[changed], other], [new], operation=_ARITHMETIC[kind], axis=channels
        )
        inputs[changed] = new
    layer.inputs, layer.opcodeIndex = inputs, file.code(file.kind(layer), version)
    layer.builtinOptions.fusedActivationFunction = getattr(after.builtinOptions, "fusedActivationFunction", 0)
    return True


def _fuse_reshape(model: SlotFile, layer: Any, after: Any) -> bool:
    """A linear layer can keep its input's dimensions by itself."""
    file = model.file
    if (file.kind(layer), file.kind(after)) != ("FULLY_CONNECTED", "RESHAPE"):
        return False
    given, matrix, result = (shape_of(file.main.tensors[i]) for i in (*layer.inputs[:2], after.outputs[0]))
    if given[-1:] != matrix[-1:] or result != [*given[:-1], matrix[0]]:
        return False
    layer.opcodeIndex = file.code("FULLY_CONNECTED", _KEEPS_DIMENSIONS)
    layer.builtinOptions.keepNumDims = True
    return True
