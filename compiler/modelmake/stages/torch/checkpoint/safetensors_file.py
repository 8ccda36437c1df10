"""Reads the header of a safetensors file. The library itself gives whole tensors only, and no offsets.

A file with a dtype that is not listed here is left to the library, which takes seconds to import torch.
"""

import json
from pathlib import Path
from typing import Any

from modelmake.stages.torch.checkpoint.tensor import LazyTensor, Unreadable, truncated
from modelmake.stages.torch.checkpoint.torch_file import lazily

_DTYPES = {
    "BOOL": "bool",
    "BF16": "bfloat16",
    "C64": "complex64",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2",
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}


def read(path: Path) -> Any:
    size = path.stat().st_size
    with path.open("rb") as file:
        start = 8 + int.from_bytes(file.read(8), "little")
        if start > size:
            raise truncated(f"it has {size:,} bytes, and its header alone needs {start:,}")
        header = file.read(start - 8)
    tensors = {}
    try:
        for name, entry in json.loads(header).items():
            if name == "__metadata__":
                continue
            if entry["dtype"] not in _DTYPES:
                return _read_with_library(path, name, entry["dtype"])
            begin, end = entry["data_offsets"]
            tensor = LazyTensor.in_file(path, start + begin, _DTYPES[entry["dtype"]], entry["shape"])
            if min(begin, *tensor.shape, 0) < 0 or end - begin != tensor.size:
                raise truncated(f'the bytes of "{name}" do not fit its shape')
            if start + end > size:
                raise truncated(f'it has {size:,} bytes, and "{name}" ends at {start + end:,}')
            tensors[name] = tensor
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise truncated(f"its header cannot be read ({error})") from error
    return tensors


def _read_with_library(path: Path, name: str, dtype: str) -> Any:
    from safetensors import SafetensorError
    from safetensors.torch import load_file

    try:
        return lazily(load_file(path))
    except SafetensorError as error:
        raise Unreadable(
            f'holds "{name}" as {dtype}, and safetensors cannot read the file: {error}.\n'
            "If it is whole, upgrade safetensors and torch, or save it in another dtype."
        ) from error
