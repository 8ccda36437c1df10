"""Reads an ONNX file and its external data into the store, one tensor at a time."""

import math
import os
import posixpath
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import onnx
from google.protobuf.message import DecodeError

from modelmake.core.base.errors import StageError
from modelmake.core.base.hashing import read_chunks
from modelmake.core.store.blobs import Store
from modelmake.core.store.bundle import Blob, StoredFile
from modelmake.stages.file_checks.placeholders import refuse_lfs_pointer, refuse_web_page
from modelmake.stages.onnx.scopes import model_nodes, subgraphs
from modelmake.stages.onnx.split.wire import ITSELF, TruncatedError, read_skeleton

_PACKED_BITS = {"INT4": 4, "FLOAT4": 4, "INT2": 2, "FLOAT6": 6}
_INLINE_GAP = 512
_HUB_REPOSITORY = re.compile(r"(models|datasets|spaces)--")
_OTHER_FORMATS = {
    b"PK\x03\x04": "a zip archive, as PyTorch and Keras save them",
    b"\x89HDF": "an HDF5 file, as Keras saves them",
    b"\x1f\x8b": "a gzip archive",
}


class _Span(NamedTuple):
    file: str
    offset: int
    size: int


class OnnxFile:
    """An ONNX file that is read into the store, one tensor at a time.

    `model` is the file's model, without its large values. `label` names the file in messages. `sibling` gives
    the path of a data file from its name, and is called once for each.
    """

    def __init__(
        self, store: Store, path: Path, label: str, sibling: Callable[[str], Path] | None = None
    ) -> None:
        self.model = _parse(path, label)
        self._store = store
        self.label = label
        self._sibling = sibling or path.parent.joinpath
        self._paths = {ITSELF: path}
        self._values: dict[_Span, StoredFile] = {}
        self._spans = {self._span(tensor) for tensor in _tensors(self.model) if _is_external(tensor)}

    def take(self, tensor: onnx.TensorProto) -> StoredFile:
        """Store the tensor's raw value, and leave the tensor without one."""
        value = (
            self._value(self._span(tensor)) if _is_external(tensor) else self._store.put(self._raw(tensor))
        )
        for field, _ in tensor.ListFields():
            if field.name.endswith("_data") or field.name == "data_location":
                tensor.ClearField(field.name)
        return value

    def embed_the_rest(self) -> None:
        """Read the values that have not been taken into `model`."""
        for tensor in _tensors(self.model):
            if _is_external(tensor):
                tensor.raw_data = self._store.read(self.take(tensor))

    def files(self, name: str) -> dict[str, StoredFile]:
        """The model, as `name`, and its data files, byte for byte. They share their blobs with the values."""
        if name in self._paths:
            raise StageError(f'{self.label} has a data file named "{name}".\nSave it under another name.')
        return {name if file == ITSELF else file: self._cut(file) for file in self._paths}

    def _cut(self, file: str) -> StoredFile:
        pieces: list[Blob | bytes] = []
        end = 0
        for span in sorted(span for span in self._spans if span.file == file):
            if span.offset >= end:
                pieces += [*self._gap(file, end, span.offset), *self._value(span).pieces]
                end = span.offset + span.size
        return StoredFile((*pieces, *self._gap(file, end, self._paths[file].stat().st_size)))

    def _gap(self, file: str, start: int, end: int) -> tuple[Blob | bytes, ...]:
        chunks = read_chunks(self._paths[file], start, end - start)
        return self._store.put_chunks(chunks).pieces if end - start > _INLINE_GAP else tuple(chunks)

    def _value(self, span: _Span) -> StoredFile:
        if span not in self._values:
            self._values[span] = self._store.put_file(self._paths[span.file], span.offset, span.size)
        return self._values[span]

    def _raw(self, tensor: onnx.TensorProto) -> bytes:
        try:
            typed = not tensor.HasField("raw_data")
            raw = (
                onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor)) if typed else tensor
            ).raw_data
        except (KeyError, TypeError, ValueError) as error:
            raise self._damaged(tensor, f"cannot be read ({error})") from error
        self._check_size(tensor, len(raw))
        return raw

    def _span(self, tensor: onnx.TensorProto) -> _Span:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        file = self._open(entries.get("location", ""), tensor)
        offset, length = entries.get("offset") or "0", entries.get("length") or "0"
        if not (offset.isdecimal() and length.isdecimal()):
            raise self._damaged(tensor, f"has the offset {offset!r} and the length {length!r}")
        span = _Span(file, int(offset), int(length) or self._size(tensor))
        self._check_size(tensor, span.size)
        if span.offset + span.size > (present := self._paths[file].stat().st_size):
            raise StageError(
                f'the data file "{file}" of {self.label} is truncated: it has {present:,} bytes, and '
                f'the tensor "{tensor.name}" ends at byte {span.offset + span.size:,}.\n'
                "Copy or download it again."
            )
        return span

    def _open(self, location: str, tensor: onnx.TensorProto) -> str:
        """Find and check a data file, and return its name in the one spelling that is kept."""
        name = posixpath.normpath(location)
        if name in self._paths:
            return name
        subject = f'{self.label} keeps the tensor "{tensor.name}" in the data file "{location}"'
        outside = f"{subject}, which is outside the model's folder.\nSave the model with its data beside it."
        if name.partition("/")[0] in ("", ".", "..") or "\0" in name:
            raise StageError(outside)
        model, path = self._paths[ITSELF], self._sibling(name)
        if not path.is_file():
            raise StageError(f"{subject}, which is missing.\nPut that file beside the model.")
        if not any(map(path.resolve().is_relative_to, _data_folders(model))):
            raise StageError(outside.replace(", which is outside", ", a link that leads outside"))
        refuse_lfs_pointer(path, f'the data file "{name}" of {self.label}')
        refuse_web_page(path, f'the data file "{name}" of {self.label}')
        self._paths[name] = path
        return name

    def _size(self, tensor: onnx.TensorProto) -> int:
        try:
            bits = 8 * onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
        except KeyError as error:
            raise self._damaged(tensor, f"has the unknown data type {tensor.data_type}") from error
        kind = onnx.TensorProto.DataType.Name(tensor.data_type)
        bits = next((packed for part, packed in _PACKED_BITS.items() if part in kind), bits)
        return (math.prod(tensor.dims) * bits + 7) // 8

    def _check_size(self, tensor: onnx.TensorProto, size: int) -> None:
        if size != (needed := self._size(tensor)):
            raise self._damaged(
                tensor, f"has {size:,} bytes where its shape {list(tensor.dims)} needs {needed:,}"
            )

    def _damaged(self, tensor: onnx.TensorProto, fault: str) -> StageError:
        return StageError(f'{self.label} is damaged: the tensor "{tensor.name}" {fault}.\nExport it again.')


def _data_folders(model: Path) -> Iterator[Path]:
    """The folders that a link to one of the model's data files may lead into."""
    yield from (model.parent.resolve(), model.resolve().parent)
    # In the hub's cache, a file is a link into its repository's blobs. One that came through Xet leads on
    # from there, into the blobs that all repositories share.
    while True:
        model = model.parent.resolve() / model.name
        for repository in filter(lambda folder: _HUB_REPOSITORY.match(folder.name), model.parents):
            yield from (repository / "blobs", repository.parent / "blobs")
        if not model.is_symlink():
            return
        model = model.parent / os.readlink(model)


def _parse(path: Path, label: str) -> onnx.ModelProto:
    if not path.is_file():
        raise StageError(f"{label} is {'a folder' if path.is_dir() else 'missing'}.\nName an .onnx file.")
    refuse_lfs_pointer(path, label)
    refuse_web_page(path, label)
    head = b"".join(read_chunks(path, 0, 8))
    if not head:
        raise StageError(f"{label} is empty.\nCopy, download or export it again.")
    # Every writer starts with the IR version, which is field 1.
    starts_well = head[0] == 8
    truncated = StageError(
        f"{label} is truncated: it ends in the middle of the model, after {path.stat().st_size:,} bytes.\n"
        "Copy, download or export it again."
    )
    try:
        model = read_skeleton(path)
    except DecodeError as error:
        if not starts_well:
            raise _not_onnx(label, head) from error
        if isinstance(error, TruncatedError):
            raise truncated from error
        raise StageError(
            f"{label} is damaged, or has subgraphs nested too deeply ({error}).\nCopy or export it again."
        ) from error
    if model.graph.output and model.opset_import:
        return model
    if model.opset_import and starts_well:
        raise StageError(f"{label} has no outputs.\nExport it again.")
    raise truncated if starts_well else _not_onnx(label, head)


def _not_onnx(label: str, head: bytes) -> StageError:
    kind = next((f": it is {kind}" for magic, kind in _OTHER_FORMATS.items() if head.startswith(magic)), "")
    return StageError(
        f"{label} is not an ONNX model{kind}.\nName an .onnx file, or declare a PyTorch model with export()."
    )


def _is_external(tensor: onnx.TensorProto) -> bool:
    return tensor.data_location == tensor.EXTERNAL


def _tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    graphs = [model.graph]
    attributes = [attribute for function in model.functions for attribute in function.attribute_proto]
    for node in model_nodes(model):
        graphs += subgraphs(node)
        attributes += node.attribute
    sparse = [tensor for graph in graphs for tensor in graph.sparse_initializer]
    for graph in graphs:
        yield from graph.initializer
    for attribute in attributes:
        yield from (attribute.t, *attribute.tensors)
        sparse += [attribute.sparse_tensor, *attribute.sparse_tensors]
    for tensor in sparse:
        yield from (tensor.values, tensor.indices)
