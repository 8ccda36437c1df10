"""Parses an ONNX file without reading the weights that are embedded in it."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

import onnx
from google.protobuf.message import DecodeError

_VARINT, _LENGTH_DELIMITED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}
_LEFT_IN_FILE_FROM = 1024

ITSELF = "\0"
"""The location of external data that lies in the model's own file. No real file has this name."""


class TruncatedError(DecodeError):  # type: ignore[misc]
    """A field runs past the end of what holds it."""


class _Field(NamedTuple):
    number: int
    start: int
    payload: int
    end: int


def read_skeleton(path: Path) -> onnx.ModelProto:
    """The model, with the large initializers of its main graph as external data at `ITSELF`."""
    model = onnx.ModelProto()
    with path.open("rb") as file:
        for field in _fields(file, 0, os.fstat(file.fileno()).st_size):
            if field.number == onnx.ModelProto.GRAPH_FIELD_NUMBER:
                _read_graph(file, field, model.graph)
            else:
                model.MergeFromString(_read(file, field.start, field.end))
    return model


def _read_graph(file: BinaryIO, whole: _Field, graph: onnx.GraphProto) -> None:
    unread = whole.payload
    for field in _fields(file, whole.payload, whole.end):
        if field.number == graph.INITIALIZER_FIELD_NUMBER and field.end - field.payload > _LEFT_IN_FILE_FROM:
            graph.MergeFromString(_read(file, unread, field.start))
            _read_tensor(file, field, graph.initializer.add())
            unread = field.end
    graph.MergeFromString(_read(file, unread, whole.end))


def _read_tensor(file: BinaryIO, whole: _Field, tensor: onnx.TensorProto) -> None:
    fields = _fields(file, whole.payload, whole.end)
    raw = next((field for field in fields if field.number == tensor.RAW_DATA_FIELD_NUMBER), None)
    if raw is None:
        tensor.MergeFromString(_read(file, whole.payload, whole.end))
        return
    tensor.MergeFromString(_read(file, whole.payload, raw.start) + _read(file, raw.end, whole.end))
    if tensor.data_location != tensor.EXTERNAL:
        tensor.data_location = tensor.EXTERNAL
        for key, value in (("location", ITSELF), ("offset", raw.payload), ("length", raw.end - raw.payload)):
            tensor.external_data.add(key=key, value=str(value))


def _fields(file: BinaryIO, start: int, end: int) -> Iterator[_Field]:
    while start < end:
        file.seek(start)
        number, kind = divmod(_varint(file), 8)
        if kind == _VARINT:
            _varint(file)
            size = 0
        elif kind == _LENGTH_DELIMITED:
            size = _varint(file)
        elif kind in _FIXED_SIZES:
            size = _FIXED_SIZES[kind]
        else:
            raise DecodeError(f"unknown wire type at byte {start}")
        field = _Field(number, start, file.tell(), file.tell() + size)
        if number == 0:
            raise DecodeError(f"no field number at byte {start}")
        if field.end > end:
            raise TruncatedError
        yield field
        start = field.end


def _varint(file: BinaryIO) -> int:
    number = 0
    for shift in range(0, 70, 7):
        if not (byte := file.read(1)):
            raise TruncatedError
        number |= (byte[0] & 0x7F) << shift
        if byte[0] < 0x80:
            return number
    raise DecodeError("a number is too long")


def _read(file: BinaryIO, start: int, end: int) -> bytes:
    file.seek(start)
    return file.read(end - start)
