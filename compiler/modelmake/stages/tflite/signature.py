"""Gives a converted model its source's names, order and dtypes, which no converter keeps by itself."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from modelmake.core.base.errors import StageError
from modelmake.core.store.bundle import Bundle
from modelmake.core.worker.job import Job, Outputs
from modelmake.runtime.tensors import TensorSpec, spell
from modelmake.runtime.tflite import SIGNATURE
from modelmake.stages.tflite.flatbuffer import MODEL_FILE, Flatbuffer, dtype_of, shape_of
from modelmake.stages.tflite.inputs import FixedInputs


def stand_ins(side: str, count: int) -> list[str]:
    """The names to convert under: litert-torch's own, and none that another converter would respell."""
    return [f"{side}_{position}" for position in range(count)]


def converted(job: Job, content: Any, fixed: FixedInputs, outputs: Sequence[TensorSpec]) -> Outputs:
    """Store a converter's result as the outputs of its stage. `content` has stand-ins for names."""
    fit_interface(job, file := Flatbuffer(content), fixed, outputs)
    entries, interface = named(file, fixed, outputs)
    return {"model": Bundle({MODEL_FILE: job.store.put(file.serialized())}, entries), "interface": interface}


def edge_indices(file: Flatbuffer) -> dict[str, int]:
    """The index of each input and output of a converter's result, by its stand-in name."""
    (signature,) = file.model.signatureDefs
    return {entry.name.decode(): entry.tensorIndex for entry in signature.inputs + signature.outputs}


def fit_interface(job: Job, file: Flatbuffer, fixed: FixedInputs, outputs: Sequence[TensorSpec]) -> None:
    """Give a converter's result the inputs and outputs of its source, in their order, dtypes and shapes."""
    for doubt in fixed.doubts:
        job.warn(doubt)
    if custom := sorted(code.customCode.decode() for code in file.model.operatorCodes if code.customCode):
        raise lacking_operators(custom)
    indices, inputs = edge_indices(file), fixed.as_laid_out()
    file.main.inputs = [
        _input(file, indices.get(name), spec)
        for name, spec in zip(stand_ins("args", len(inputs)), inputs, strict=True)
    ]
    file.main.outputs = []
    for name, spec in zip(stand_ins("output", len(outputs)), outputs, strict=True):
        file.main.outputs.append(_output(file, indices[name], spec))


def named(
    file: Flatbuffer, fixed: FixedInputs, outputs: Sequence[TensorSpec]
) -> tuple[dict[str, Any], Bundle]:
    """Name the inputs and outputs. Return the model's entries for the manifest, and its interface.

    That is the model as samples see it, and stays the same when only the weights change.
    """
    names = {"inputs": [spec.name for spec in fixed.specs], "outputs": [spec.name for spec in outputs]}
    entries = _with_signature(file, names) | {"channels_last": fixed.channels_last}
    return entries, Bundle(data=fixed.described() | {"outputs": entries["outputs"]})


def lacking_operators(names: Sequence[str]) -> StageError:
    return StageError(
        f"TFLite has no built-in operator for {', '.join(names)}.\n"
        "Write those steps with other operators, or keep them outside the model."
    )


def saved(
    job: Job, file: Flatbuffer, names: Mapping[str, Sequence[str]], details: Mapping[str, Any]
) -> Bundle:
    """Store a model whose "inputs" and "outputs" are ordered as `names`. The manifest gets `details`."""
    entries = {**_with_signature(file, names), **details}
    return Bundle({MODEL_FILE: job.store.put(file.serialized())}, entries)


def _with_signature(file: Flatbuffer, names: Mapping[str, Sequence[str]]) -> dict[str, Any]:
    signature = schema.SignatureDefT()
    signature.signatureKey = SIGNATURE.encode()
    edges: dict[int, bytes] = {}
    described = {}
    for side in ("inputs", "outputs"):
        pairs = list(zip(names[side], getattr(file.main, side), strict=True))
        setattr(signature, side, [_entry(name, index) for name, index in pairs])
        edges |= {index: name.encode() for name, index in pairs}
        described[side] = [_described(name, file.main.tensors[index]) for name, index in pairs]
    file.model.signatureDefs = [signature]
    _name_tensors(file, edges)
    kinds = Counter(file.kind(op) for subgraph in file.model.subgraphs for op in subgraph.operators or ())
    return {**described, "operators": dict(sorted(kinds.items()))}


def _input(file: Flatbuffer, index: int | None, spec: TensorSpec) -> int:
    shape = [int(size or 0) for size in spec.shape or ()]
    if index is None:
        return file.add_tensor(spec.dtype, shape)  # The model does not use it.
    tensor = file.main.tensors[index]
    if math.prod(shape_of(tensor)) != 1 and shape_of(tensor) != shape:
        raise StageError(
            f'the converter changed input "{spec.name}" from {spec} to '
            f"{spell(dtype_of(tensor), shape_of(tensor))}.\nReport this model to modelmake."
        )
    if dtype_of(tensor) != spec.dtype:
        outer = file.add_tensor(spec.dtype, shape_of(tensor))
        file.add_operator("CAST", [outer], index, first=True)
        index = outer
    if shape_of(tensor) != shape:
        outer = file.add_tensor(spec.dtype, shape)
        file.add_operator("RESHAPE", [outer, _sizes(file, shape_of(tensor))], index, first=True)
        index = outer
    return index


def _output(file: Flatbuffer, index: int, spec: TensorSpec) -> int:
    tensor = file.main.tensors[index]
    shape = shape_of(tensor)
    if dtype_of(tensor) != spec.dtype:
        outer = file.add_tensor(spec.dtype, shape)
        file.main.tensors[outer].shapeSignature = tensor.shapeSignature
        file.add_operator("CAST", [index], outer)
        index = outer
    is_scalar = spec.shape == () and shape == [1]
    # A tensor has one name, so an output that is also an input or another output gets a copy.
    if is_scalar or index in (*file.main.inputs, *file.main.outputs):
        shape = [] if is_scalar else shape
        outer = file.add_tensor(spec.dtype, shape)
        file.add_operator("RESHAPE", [index, _sizes(file, shape)], outer)
        index = outer
    return index


def _sizes(file: Flatbuffer, shape: Sequence[int]) -> int:
    return file.add_tensor("int32", [len(shape)], np.array(shape, np.int32))


def _entry(name: str, index: int) -> Any:
    entry = schema.TensorMapT()
    entry.name, entry.tensorIndex = name.encode(), index
    return entry


def _described(name: str, tensor: Any) -> dict[str, Any]:
    sizes = tensor.shapeSignature or shape_of(tensor)
    shape = [None if size < 0 else int(size) for size in sizes]
    entry: dict[str, Any] = {"name": name, "dtype": dtype_of(tensor), "shape": shape}
    if tensor.quantization and tensor.quantization.scale is not None and len(tensor.quantization.scale):
        scale, zero_point = tensor.quantization.scale[0], tensor.quantization.zeroPoint[0]
        entry |= {"scale": float(np.float32(scale)), "zero_point": int(zero_point)}
    return entry


def _name_tensors(file: Flatbuffer, edges: Mapping[int, bytes]) -> None:
    """Programs that use no signature go by tensors' names, and the quantizer needs all to be unique."""
    taken = set(edges.values())
    for subgraph in file.model.subgraphs:
        for index, tensor in enumerate(subgraph.tensors):
            if subgraph is file.main and index in edges:
                tensor.name = edges[index]
                continue
            tensor.name = tensor.name or b"tensor"
            while tensor.name in taken:
                tensor.name += b"_%d" % len(taken)
            taken.add(tensor.name)
