"""Makes the weights small that ai-edge-quantizer passes over, which are most of those from ONNX and Keras."""

from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from modelmake.stages.tflite.flatbuffer import Flatbuffer, as_steps, dtype_of, shape_of
from modelmake.stages.tflite.masks import is_fill

# Below these numbers of elements, the operators that widen a weight again take more room than it saves.
_LEAST_HALVED = 64
_LEAST_TABLE = 1024
# Rounding to float16 errs by less than this, unless values overflow or vanish.
_HALF_ERROR = 1e-3
_SCALE_ERROR = 1e-2


def halve(file: Flatbuffer) -> int:
    """Store weights as float16. Returns how many lie outside its range, and so stay as they are."""
    misfits = 0
    for subgraph in file.model.subgraphs:
        used = {index for operator in subgraph.operators or () for index in operator.inputs or ()}
        products = [
            operator for operator in subgraph.operators or () if file.kind(operator) in ("MUL", "DIV")
        ]
        scaling = {index for operator in products for index in operator.inputs}
        for index, tensor in enumerate(list(subgraph.tensors)):
            if index not in used or not _is_weight(file, tensor, _LEAST_HALVED):
                continue
            values = file.values(tensor)
            # Biases are small, and a mask's fill is no weight.
            if len(shape_of(tensor)) < 2 or is_fill(values):
                continue
            with np.errstate(over="ignore", invalid="ignore"):
                half = values.astype(np.float16)
                fits = np.abs(half - values).max() <= _HALF_ERROR * np.abs(values).max()
            # In a matrix, a tiny element is one term of a sum. A tiny scale is all that its channel has.
            if index in scaling and values.size == max(shape_of(tensor)):
                fits &= (np.abs(half - values) <= _SCALE_ERROR * np.abs(values)).all()
            misfits += not fits
            if fits:
                stored = file.add_tensor("float16", shape_of(tensor), half, subgraph)
                subgraph.operators.insert(0, file.operator("DEQUANTIZE", [stored], index, version=3))
                tensor.buffer = 0
    return misfits


def make_linear(file: Flatbuffer) -> None:
    """Turn products with a weight into FULLY_CONNECTED, which can have a scale for each channel."""
    tensors = file.main.tensors
    for index, users in file.consumers().items():
        weight = tensors[index]
        if index < 0 or index in file.main.outputs or not _is_weight(file, weight, 1):
            continue
        if not all(is_linear(file, user, index) for user in users):
            continue
        transposed = {bool(user.builtinOptions and user.builtinOptions.adjY) for user in users}
        if len(transposed) > 1:
            continue
        matrix = file.values(weight).reshape(shape_of(weight)[-2:])
        matrix = matrix if transposed.pop() else matrix.T
        file.set_values(weight, matrix)
        weight.shape, weight.shapeSignature = list(matrix.shape), None
        for user in users:
            as_fully_connected(file, user, index)


def as_fully_connected(file: Flatbuffer, product: Any, matrix: int) -> None:
    """Turn a BATCH_MATMUL into a FULLY_CONNECTED, whose `matrix` has a row for each output."""
    product.opcodeIndex, product.inputs = file.code("FULLY_CONNECTED", 5), [product.inputs[0], matrix, -1]
    product.builtinOptionsType = schema.BuiltinOptions.FullyConnectedOptions
    product.builtinOptions = schema.FullyConnectedOptionsT()
    product.builtinOptions.keepNumDims = True


def make_gathers(file: Flatbuffer) -> None:
    """Turn EMBEDDING_LOOKUP, whose result is always float, into GATHER, which can give int8."""
    for operator in file.main.operators:
        if file.kind(operator) == "EMBEDDING_LOOKUP":
            operator.opcodeIndex, operator.inputs = file.code("GATHER", 2), list(reversed(operator.inputs))
            operator.builtinOptionsType = schema.BuiltinOptions.GatherOptions
            operator.builtinOptions = schema.GatherOptionsT()


def shrink_tables(file: Flatbuffer) -> None:
    """Store the tables that GATHER reads as int8, with a scale for each row."""
    tensors, operators = file.main.tensors, file.main.operators
    for index, users in file.consumers().items():
        table, shape = tensors[index], shape_of(tensors[index])
        if index < 0 or index in file.main.outputs or not _is_weight(file, table, _LEAST_TABLE):
            continue
        if len(shape) != 2 or shape[1] < 8 or not all(_is_lookup(file, user, index) for user in users):
            continue
        rows = file.values(table).reshape(shape)
        scales = np.abs(rows).max(1, keepdims=True) / np.float32(127)
        if not np.isfinite(scales).all():
            continue
        file.set_values(table, np.round(rows / np.where(scales, scales, 1)).astype(np.int8))
        as_steps(table, "int8")
        scale_table = file.add_tensor("float32", scales.shape, scales)
        for user in users:
            output, ids = user.outputs[0], user.inputs[1]
            sizes = shape_of(tensors[output])
            steps, widened = (file.add_tensor("float32", sizes) for _ in range(2))
            as_steps(tensors[steps], "int8")
            picked = file.add_tensor("float32", [*sizes[:-1], 1])
            position = operators.index(user)
            operators[position : position + 1] = [
                file.operator("GATHER", [index, ids], steps, schema.GatherOptionsT(), version=2),
                file.operator("GATHER", [scale_table, ids], picked, schema.GatherOptionsT()),
                file.operator("DEQUANTIZE", [steps], widened, version=2),
                file.operator("MUL", [widened, picked], output, schema.MulOptionsT()),
            ]


def _is_weight(file: Flatbuffer, tensor: Any, least: int) -> bool:
    return dtype_of(tensor) == "float32" and file.is_constant(tensor) and file.values(tensor).size >= least


def is_linear(file: Flatbuffer, operator: Any, weight: int) -> bool:
    """Whether an operator is `x @ weight`, with one matrix for all of `x`."""
    if file.kind(operator) != "BATCH_MATMUL" or operator.inputs[0] == weight:
        return False
    given, matrix = (shape_of(file.main.tensors[index]) for index in operator.inputs)
    is_matrix = len(matrix) <= len(given) and set(matrix[:-2]) <= {1}
    return is_matrix and not (operator.builtinOptions and operator.builtinOptions.adjX)


def _is_lookup(file: Flatbuffer, operator: Any, table: int) -> bool:
    options = operator.builtinOptions
    if file.kind(operator) != "GATHER" or operator.inputs[0] != table:
        return False
    return not (options and (options.axis or options.batchDims))
