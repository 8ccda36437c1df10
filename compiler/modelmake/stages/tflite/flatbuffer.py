"""A TFLite file as objects: reading, small edits and writing."""

from collections.abc import Mapping, Sequence
from copy import copy
from pathlib import Path
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.tools import flatbuffer_utils

from modelmake.core.base.errors import StageError
from modelmake.core.store.blobs import Store
from modelmake.core.store.bundle import Bundle
from modelmake.runtime.tensors import Array

MODEL_FILE = "model.tflite"

_OPERATORS = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
_DTYPES = {code: name.lower() for name, code in vars(schema.TensorType).items() if name.isupper()}
_ALIGNMENT = 16


def stored_path(store: Store, model: Bundle) -> Path:
    return store.checked_path(model.files[MODEL_FILE])


def dtype_of(tensor: Any) -> str:
    return str(_DTYPES[tensor.type])


def shape_of(tensor: Any) -> list[int]:
    return [] if tensor.shape is None else [int(size) for size in tensor.shape]


def as_steps(tensor: Any, dtype: str, scale: float = 1.0, zero_point: int = 0) -> None:
    """Make a tensor quantized. By default its integers stand for themselves."""
    tensor.type, tensor.quantization = (
        getattr(schema.TensorType, dtype.upper()),
        schema.QuantizationParametersT(),
    )
    tensor.quantization.scale, tensor.quantization.zeroPoint = [scale], [zero_point]


class Flatbuffer:
    """Tensors are named by their index in the main subgraph."""

    def __init__(self, content: Any) -> None:
        self.model = flatbuffer_utils.read_model_from_bytearray(content)
        self.model.operatorCodes = self.model.operatorCodes or []
        self.main = self.model.subgraphs[0]
        self.main.inputs, self.main.outputs = list(self.main.inputs or ()), list(self.main.outputs or ())

    @classmethod
    def load(cls, store: Store, model: Bundle) -> "Flatbuffer":
        return cls.mapped(stored_path(store, model))

    @classmethod
    def mapped(cls, path: Path) -> "Flatbuffer":
        return cls(np.memmap(path, mode="r").data)

    def kind(self, operator: Any) -> str:
        """An operator's type, such as "CONV_2D"."""
        code = self.model.operatorCodes[operator.opcodeIndex]
        kind = _OPERATORS[flatbuffer_utils.get_builtin_code_from_operator_code(code)]
        return str(code.customCode.decode() if kind == "CUSTOM" else kind)

    def tensors(self) -> list[Any]:
        """The tensors of all subgraphs."""
        return [tensor for subgraph in self.model.subgraphs for tensor in subgraph.tensors]

    def consumers(self) -> dict[int, list[Any]]:
        found: dict[int, list[Any]] = {}
        for operator in self.main.operators:
            for index in operator.inputs or ():
                found.setdefault(index, []).append(operator)
        return found

    def is_constant(self, tensor: Any) -> bool:
        return self.model.buffers[tensor.buffer].data is not None

    def values(self, tensor: Any) -> Array:
        return np.frombuffer(self.model.buffers[tensor.buffer].data, dtype_of(tensor))

    def set_values(self, tensor: Any, values: Array) -> None:
        """Put a tensor's values in a new buffer, since other tensors may share the old one."""
        buffer = schema.BufferT()
        buffer.data = np.frombuffer(values.tobytes(), np.uint8)
        tensor.buffer = len(self.model.buffers)
        self.model.buffers.append(buffer)

    def add_tensor(
        self, dtype: str, shape: Sequence[int], values: Array | None = None, subgraph: Any = None
    ) -> int:
        tensor = schema.TensorT()
        tensor.type, tensor.shape = getattr(schema.TensorType, dtype.upper()), list(shape)
        tensor.name, tensor.hasRank = b"added", True
        if values is not None and values.size:
            self.set_values(tensor, values)
        tensors = (subgraph or self.main).tensors
        tensors.append(tensor)
        return len(tensors) - 1

    def add_operator(self, kind: str, inputs: list[int], output: int, *, first: bool = False) -> None:
        position = 0 if first else len(self.main.operators)
        self.main.operators.insert(position, self.operator(kind, inputs, output))

    def operator(
        self, kind: str, inputs: list[int], output: int, options: Any = None, *, version: int = 1
    ) -> Any:
        """Make an operator that is in no subgraph yet."""
        operator = schema.OperatorT()
        operator.opcodeIndex, operator.inputs, operator.outputs = self.code(kind, version), inputs, [output]
        if options is not None:
            operator.builtinOptions = options
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, type(options).__name__[:-1])
        return operator

    def code(self, kind: str, version: int) -> int:
        """The index of an operator's code, which then has that version or a later one."""
        builtin = getattr(schema.BuiltinOperator, kind)
        codes = self.model.operatorCodes
        known = [flatbuffer_utils.get_builtin_code_from_operator_code(code) for code in codes]
        if builtin not in known:
            codes.append(schema.OperatorCodeT())
            codes[-1].builtinCode, codes[-1].deprecatedBuiltinCode = builtin, min(builtin, 127)
        index = [*known, builtin].index(builtin)
        codes[index].version = max(codes[index].version, version)
        return index

    def alone(self, operator: Any, inputs: Sequence[int]) -> "Flatbuffer":
        """A model of one operator, without names. Its operands other than `inputs` are constant."""
        part, operands = copy(self), [*operator.inputs, *operator.outputs]
        indices = {old: new for new, old in enumerate(dict.fromkeys(i for i in operands if i >= 0))}
        part.model, part.main = schema.ModelT(), schema.SubGraphT()
        part.model.version, part.model.subgraphs = self.model.version, [part.main]
        part.model.operatorCodes = [self.model.operatorCodes[operator.opcodeIndex]]
        part.model.buffers, part.main.tensors = [schema.BufferT()], []
        for tensor in map(self.main.tensors.__getitem__, indices):
            part.add_tensor(
                dtype_of(tensor), shape_of(tensor), self.values(tensor) if self.is_constant(tensor) else None
            )
        part.main.operators, part.main.inputs, part.main.outputs = [copy(operator)], inputs, operator.outputs
        part.main.operators[0].opcodeIndex = 0
        _renumber(part.main, indices)
        return part

    def drop_unused(self) -> None:
        """Remove the main subgraph's unused tensors, and the codes that no operator has."""
        main, signatures = self.main, self.model.signatureDefs or ()
        used = {
            index for owner in (main, *main.operators) for side in _sides(owner).values() for index in side
        }
        indices = {old: new for new, old in enumerate(sorted(used - {-1}))}
        main.tensors = [main.tensors[index] for index in indices]
        _renumber(main, indices)
        for entry in (entry for signature in signatures for entry in signature.inputs + signature.outputs):
            entry.tensorIndex = indices[entry.tensorIndex]
        operators = [operator for subgraph in self.model.subgraphs for operator in subgraph.operators or ()]
        codes = sorted({operator.opcodeIndex for operator in operators})
        self.model.operatorCodes = [self.model.operatorCodes[index] for index in codes]
        for operator in operators:
            operator.opcodeIndex = codes.index(operator.opcodeIndex)

    def serialized(self) -> bytearray:
        buffers = self.model.buffers
        used = {owner.buffer for owner in (*self.tensors(), *(self.model.metadata or ()))}
        contents = [buffer.data if index in used else None for index, buffer in enumerate(buffers)]
        self.model.buffers = list(map(_AlignedBuffer, contents))
        # A builder that must grow doubles its memory each time.
        size = sum(len(data) for data in contents if data is not None) + (4 << 20)
        try:
            builder = flatbuffers.Builder(size)
            builder.Finish(self.model.Pack(builder), file_identifier=b"TFL3")
        except flatbuffers.builder.BuilderSizeError as error:
            raise StageError(
                f"its weights take {size / (1 << 30):.1f} GiB, and a TFLite file holds at most 2 GiB.\n"
                "Split the model into several targets."
            ) from error
        finally:
            self.model.buffers = buffers
        content: bytearray = builder.Output()
        return content


def _sides(owner: Any) -> dict[str, Sequence[int]]:
    """The lists of tensors that a subgraph or an operator has."""
    lists = {side: getattr(owner, side, None) for side in ("inputs", "outputs", "intermediates")}
    return {side: indices for side, indices in lists.items() if indices is not None}


def _renumber(subgraph: Any, indices: Mapping[int, int]) -> None:
    for owner in (subgraph, *subgraph.operators):
        for side, old in _sides(owner).items():
            setattr(owner, side, [index if index < 0 else indices[index] for index in old])


class _AlignedBuffer:
    """The schema asks for 16-byte alignment, which its generated Python code does not give."""

    def __init__(self, data: Any) -> None:
        self._data = data

    def Pack(self, builder: Any) -> Any:
        vector = None
        if self._data is not None:
            builder.Prep(_ALIGNMENT, len(self._data))
            vector = builder.CreateByteVector(bytes(self._data))
        schema.BufferStart(builder)
        if vector is not None:
            schema.BufferAddData(builder, vector)
        return schema.BufferEnd(builder)
