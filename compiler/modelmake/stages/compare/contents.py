"""Lists the operators and the weights of a model file, without reading the weights."""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from modelmake.core.base.errors import UsageError
from modelmake.core.store.blobs import stays_inside
from modelmake.core.store.bundle import Blob, Bundle
from modelmake.runtime.model import import_runtime
from modelmake.runtime.tensors import Array
from modelmake.stages.compare.side import Side
from modelmake.stages.compare.tensors import Tensor
from modelmake.stages.onnx.protos import attribute
from modelmake.stages.onnx.scopes import all_graphs, count_operators
from modelmake.stages.onnx.split.wire import ITSELF, read_skeleton

_OPENVINO_DTYPES = {"f": "float", "i": "int", "u": "uint", "bf": "bfloat", "boolean": "bool"}


class Contents(NamedTuple):
    """Each is None for a format that is opaque: ONNX Runtime's own, TensorRT's and ExecuTorch's."""

    operators: dict[str, int] | None = None
    tensors: dict[str, Tensor] | None = None


def contents_of(side: Side) -> Contents:
    if (reader := {"onnx": _onnx, "tflite": _tflite, "xml": _openvino}.get(side.format)) is None:
        return Contents()
    operators, tensors = Counter[str](), dict[str, Tensor]()
    for prefix, path in side.parts.items():
        try:
            tensors |= {prefix + name: tensor for name, tensor in reader(side, path, operators)}
        except (DecodeError, ElementTree.ParseError, ValueError, KeyError, IndexError, TypeError) as error:
            raise UsageError(
                f"{side.name} is damaged, or is no .{side.format} model.\nBuild it or copy it again."
            ) from error
    return Contents(dict(sorted(operators.items())), tensors)


def _onnx(side: Side, path: Path, operators: Counter[str]) -> Iterator[tuple[str, Tensor]]:
    model, hashes = read_skeleton(path), _known_hashes(side.bundle or Bundle())
    operators.update(count_operators(model))
    for graph in all_graphs(model.graph):
        constants = [(n.output[0], attribute(n, "value")) for n in graph.node if n.op_type == "Constant"]
        for name, proto in [*((tensor.name, tensor) for tensor in graph.initializer), *constants]:
            if proto is None:
                continue
            is_text = proto.data_type == proto.STRING
            dtype = "string" if is_text else onnx.helper.tensor_dtype_to_np_dtype(proto.data_type).name
            if proto.data_location != proto.EXTERNAL:
                yield name, Tensor(dtype, tuple(proto.dims), partial(_embedded, proto))
                continue
            entries = {entry.key: entry.value for entry in proto.external_data}
            file = path.name if entries["location"] == ITSELF else entries["location"].removeprefix("./")
            if not stays_inside(file):
                raise ValueError(f'"{name}" lies outside its folder')
            offset, size = int(entries.get("offset", 0)), int(entries.get("length", 0))
            read = partial(_mapped, path.parent / file, offset, size or None)
            yield name, Tensor(dtype, tuple(proto.dims), read, hashes.get((file, offset, size)))


def _tflite(side: Side, path: Path, operators: Counter[str]) -> Iterator[tuple[str, Tensor]]:
    import_runtime("ai_edge_litert", "tflite")
    from modelmake.stages.tflite.flatbuffer import Flatbuffer, dtype_of, shape_of

    file = Flatbuffer.mapped(path)
    operators.update(
        file.kind(operator) for graph in file.model.subgraphs for operator in graph.operators or ()
    )
    for number, tensor in enumerate(filter(file.is_constant, file.tensors())):
        read = partial(np.frombuffer, file.model.buffers[tensor.buffer].data, np.uint8)
        name = tensor.name.decode(errors="replace") if tensor.name else f"#{number}"
        yield name, Tensor(dtype_of(tensor), tuple(shape_of(tensor)), read)


def _openvino(side: Side, path: Path, operators: Counter[str]) -> Iterator[tuple[str, Tensor]]:
    for layer in ElementTree.parse(path).iter("layer"):
        kind, data = layer.attrib["type"], layer.find("data")
        if kind == "Const" and data is not None:
            element, shape = data.attrib["element_type"], data.attrib["shape"]
            letters = element.rstrip("0123456789")
            dtype = _OPENVINO_DTYPES.get(letters, letters) + element[len(letters) :]
            read = partial(
                _mapped, path.with_suffix(".bin"), int(data.attrib["offset"]), int(data.attrib["size"])
            )
            yield layer.attrib["name"], Tensor(dtype, tuple(map(int, filter(None, shape.split(",")))), read)
        elif kind not in ("Parameter", "Result"):
            operators[kind] += 1


def _known_hashes(bundle: Bundle) -> dict[tuple[str, int, int], str]:
    """The hash of each blob in a bundle's files, by the file's name, the offset and the size."""
    hashes = {}
    for name, file in bundle.files.items():
        sizes = [piece.size if isinstance(piece, Blob) else len(piece) for piece in file.pieces]
        for piece, end in zip(file.pieces, accumulate(sizes), strict=True):
            if isinstance(piece, Blob):
                hashes[name.rpartition("/")[2], end - piece.size, piece.size] = piece.hash
    return hashes


def _mapped(path: Path, offset: int, size: int | None) -> Array:
    if size == 0:
        return np.zeros(0, np.uint8)
    try:
        return np.memmap(path, np.uint8, "r", offset, size)
    except ValueError:
        raise UsageError(f"{path} is cut short.\nBuild it or copy it again.") from None


def _embedded(proto: onnx.TensorProto) -> Array:
    if proto.data_type == proto.STRING:
        return np.frombuffer(b"\0".join(proto.string_data), np.uint8)
    return np.frombuffer(
        proto.raw_data or onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(proto)).raw_data, np.uint8
    )
