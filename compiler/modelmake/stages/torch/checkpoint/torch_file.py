"""Reads what `torch.save` wrote, without running pickled code.

`torch.load` takes seconds to import, and refuses a checkpoint for the harmless objects that trainers
save beside the weights. So the usual archive is read here, and only the rest is left to it.
"""

import pickle
import struct
import sys
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import Any
from zipfile import ZIP_STORED, ZipFile, ZipInfo

import numpy as np

from modelmake.stages.torch.checkpoint.tensor import (
    LazyTensor,
    Unreadable,
    array_chunks,
    read_range,
    truncated,
)

_STORAGES = {
    "Float": "float32",
    "Double": "float64",
    "Half": "float16",
    "BFloat16": "bfloat16",
    "Long": "int64",
    "Int": "int32",
    "Short": "int16",
    "Char": "int8",
    "Byte": "uint8",
    "Bool": "bool",
    "ComplexFloat": "complex64",
    "ComplexDouble": "complex128",
}
_BUILT_IN = ("set", "frozenset", "dict", "list", "int", "long", "float", "bytes", "range", "xrange", "slice")
# Settings and counters that may be passed over. Anything else could be weights in disguise.
_BOOKKEEPING = (
    *("argparse.", "collections.", "datetime.", "pathlib.", "types.SimpleNamespace", "typing.", "_codecs."),
    *("numpy.dtype", "numpy.ndarray", "numpy.core.multiarray.", "numpy._core.multiarray.", "numpy.random."),
    *("omegaconf.", "easydict.", "ml_collections.", "yacs.", "torch.device", "torch.torch_version."),
    *("lightning.", "lightning_fabric.", "pytorch_lightning."),
    *(f"{module}.{kind}" for module in ("builtins", "__builtin__") for kind in _BUILT_IN),
)
# The latest protocol that `torch.load` reads with `weights_only`.
_TORCH_PROTOCOL = 3
_WHOLE_MODEL = (
    "is a whole pickled model, not a state dict, and loading it would run its code.\n"
    "Save it with torch.save(model.state_dict(), ...), or set trust_pickle=True if you trust the file."
)


def read_archive(path: Path, archive: ZipFile, trust_pickle: bool) -> Any:
    names = archive.namelist()
    folder = names[0].partition("/")[0]
    if f"{folder}/constants.pkl" in names or f"{folder}/archive_format" in names:
        raise Unreadable("is a whole TorchScript or exported program, not a state dict.\nPass it as model=.")
    if f"{folder}/data.pkl" not in names:
        raise Unreadable(
            "is a zip archive, but not a checkpoint.\nUnpack it, and name the checkpoint inside."
        )
    if trust_pickle:
        return read_with_torch(path, trust_pickle)
    reader = _Reader(path, archive, folder)
    try:
        content = reader.load()
    except (pickle.UnpicklingError, EOFError, KeyError, ValueError, TypeError, AttributeError) as error:
        raise truncated(f"its contents cannot be listed ({error})") from error
    if reader.met_module:
        raise Unreadable(_WHOLE_MODEL)
    unknown = sorted(name for name in reader.passed_over if not name.startswith(_BOOKKEEPING))
    if foreign := [name for name in unknown if not name.startswith("torch.")]:
        raise _needs_trust(", ".join(foreign))
    if reader.is_plain and not unknown:
        return content
    import torch

    # Torch would refuse the settings, so it is given their stand-ins.
    stand_ins: list[Any] = [(kind, name) for name, kind in reader.passed_over.items() if name not in unknown]
    with torch.serialization.safe_globals(stand_ins):
        return read_with_torch(path, trust_pickle)


def read_with_torch(path: Path, trust_pickle: bool) -> Any:
    import torch

    try:
        return lazily(torch.load(path, map_location="cpu", weights_only=not trust_pickle))
    except pickle.UnpicklingError as error:
        if trust_pickle:
            raise truncated(f"its pickle cannot be read ({error})") from error
        _, found, rest = str(error).partition("GLOBAL ")
        name, content = rest.partition(" ")[0], path.read_bytes()
        if not found and (protocol := _protocol(path)) > _TORCH_PROTOCOL:
            raise Unreadable(
                f"was saved with pickle_protocol={protocol}, which torch reads only by running its code.\n"
                "Save it with the default protocol, or set trust_pickle=True if you trust the file."
            ) from error
        if not found or name.replace(".", "\n").encode() + b"\n" not in content.replace(b".", b"\n"):
            raise truncated("its pickle cannot be read to the end") from error
        if b"_forward_hooks" in content:
            raise Unreadable(_WHOLE_MODEL) from error
        raise _needs_trust(name) from error
    except (ImportError, AttributeError) as error:
        raise Unreadable(
            f"refers to code that cannot be found: {error}.\n"
            "Make it importable from the project's folder, or save the model's state_dict() instead."
        ) from error
    except (RuntimeError, EOFError, OSError, IndexError, struct.error) as error:
        raise truncated(str(error) or "it ends too soon") from error


def _protocol(path: Path) -> int:
    """The protocol of a checkpoint's pickle, which is its second byte."""
    with path.open("rb") as file:
        if (head := file.read(2)) != b"PK":
            return head[-1]
    with ZipFile(path) as archive:
        return _member(path, archive, f"{archive.namelist()[0].partition('/')[0]}/data.pkl")[1]


def _member(path: Path, archive: ZipFile, name: str) -> bytes:
    entry = archive.getinfo(name)
    # After `set_crc32_options(False)` torch writes 0 for each checksum, which zipfile takes for damage.
    if entry.CRC or entry.compress_type != ZIP_STORED:
        return archive.read(entry)
    return b"".join(read_range(path, _start(path, entry), entry.file_size))


def _start(path: Path, entry: ZipInfo) -> int:
    # A zip entry's own header has 30 bytes, and ends with the lengths of two fields that follow.
    lengths = b"".join(read_range(path, entry.header_offset + 26, 4))
    return entry.header_offset + 30 + int(sum(struct.unpack("<HH", lengths)))


def _needs_trust(names: str) -> Unreadable:
    return Unreadable(
        f"holds pickled objects ({names}), and loading them would run their code.\n"
        "Save only the state_dict(), or set trust_pickle=True if you trust the file."
    )


def lazily(value: Any) -> Any:
    """Replace torch's tensors and modules with what the other formats give."""
    import torch

    from modelmake.stages.torch.tensors import dtype_name, raw_bytes

    if isinstance(value, torch.nn.Module):
        return lazily(value.state_dict())
    if isinstance(value, torch.Tensor):
        is_dense = value.layout == torch.strided and not value.is_quantized and not value.is_meta
        if not is_dense:
            return value

        def chunks() -> Iterator[bytes]:
            return array_chunks(np.frombuffer(raw_bytes(value), np.uint8))

        return LazyTensor(dtype_name(value.dtype), tuple(value.shape), chunks, value.itemsize)
    if isinstance(value, Mapping):
        mapping = OrderedDict((key, lazily(item)) for key, item in value.items())
        vars(mapping)["_metadata"] = getattr(value, "_metadata", {})
        return mapping
    return type(value)(map(lazily, value)) if type(value) in (list, tuple) else value


@dataclass(frozen=True)
class _Storage:
    dtype: str
    offset: int
    size: int


class _Reader(pickle.Unpickler):
    """An unpickler that imports nothing. Each unknown class or function becomes an inert stand-in."""

    def __init__(self, path: Path, archive: ZipFile, folder: str) -> None:
        self._path, self._archive, self._folder = path, archive, folder
        super().__init__(BytesIO(self._read("data.pkl")))
        self.passed_over: dict[str, type] = {}
        self.met_module = False
        has_order = f"{folder}/byteorder" in archive.namelist()
        self.is_plain = not has_order or self._read("byteorder").decode() == sys.byteorder
        """Whether the file has only what this class knows how to read."""

    def find_class(self, module: str, name: str) -> Any:
        if module == "torch" and name.removesuffix("Storage") in _STORAGES:
            return _STORAGES[name.removesuffix("Storage")]
        known = {
            "collections.OrderedDict": OrderedDict,
            "torch.Size": tuple,
            # Functions of their own, since a pickle can set attributes on whatever it is given.
            "torch._utils._rebuild_tensor_v2": lambda *args: self._tensor(*args),
            "torch._utils._rebuild_parameter": lambda tensor, *_: tensor,
        }
        return known.get(f"{module}.{name}") or self._stand_in(f"{module}.{name}")

    def persistent_load(self, identity: Any) -> _Storage | None:
        _, dtype, key, *_ = identity
        entry = self._archive.getinfo(f"{self._folder}/data/{key}")
        if not isinstance(dtype, str) or entry.compress_type != ZIP_STORED:
            self.is_plain = False
            return None
        return _Storage(dtype, _start(self._path, entry), entry.file_size)

    def _read(self, name: str) -> bytes:
        return _member(self._path, self._archive, f"{self._folder}/{name}")

    def _tensor(
        self,
        storage: _Storage | None,
        first: int,
        shape: tuple[int, ...],
        strides: tuple[int, ...],
        *rest: Any,
    ) -> LazyTensor | None:
        # After `requires_grad` and the hooks come flags that change the values, such as `neg` and `conj`.
        if storage is None or any(rest[2:]):
            self.is_plain = False
            return None
        width = np.dtype(storage.dtype).itemsize
        last = first + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
        if min(first, *shape, *strides, 0) < 0 or (all(shape) and (last + 1) * width > storage.size):
            raise truncated("a tensor lies outside its storage")
        offset = storage.offset + first * width
        dense = [int(np.prod(shape[axis + 1 :])) for axis in range(len(shape))]
        if not all(shape) or all(n == 1 or a == b for n, a, b in zip(shape, strides, dense, strict=True)):
            return LazyTensor.in_file(self._path, offset, storage.dtype, shape)

        def gathered() -> Iterator[bytes]:
            span = np.fromfile(self._path, storage.dtype, last + 1 - first, offset=offset)
            return array_chunks(np.ndarray(shape, span.dtype, span, strides=[s * width for s in strides]))

        return LazyTensor(storage.dtype, tuple(shape), gathered)

    def _stand_in(self, name: str) -> type:
        def ignore(*_: Any) -> None: ...

        def restore(_: Any, state: Any) -> None:
            self.met_module |= isinstance(state, dict) and {"_modules", "_parameters"} <= state.keys()

        methods = dict.fromkeys(("__init__", "__setitem__", "__call__", "append", "extend", "add"), ignore)
        return self.passed_over.setdefault(name, type(name, (), {**methods, "__setstate__": restore}))
