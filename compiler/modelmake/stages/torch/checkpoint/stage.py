"""The `checkpoint` stage.

`tensors` has the format that `stages/onnx/slots.py` describes. `skeleton` has all else that loading needs:
each entry of the state dict, encoded with its tensors' dtypes and shapes but not their values.
"""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from modelmake.core.base.errors import StageError
from modelmake.core.store.bundle import Bundle, StoredFile
from modelmake.core.worker.job import Job, Outputs
from modelmake.stage_args.export import CheckpointArgs
from modelmake.stages.torch.checkpoint import formats, twin_member
from modelmake.stages.torch.checkpoint.contents import weights_in
from modelmake.stages.torch.checkpoint.tensor import LazyTensor, Unreadable, truncated
from modelmake.stages.torch.messages import listed
from modelmake.stages.torch.pretrained.sentences.layout import MODULES, listed_modules

_INFINITY_BITS = {"float16": 0x7C00, "bfloat16": 0x7F80}


def run(job: Job, args: CheckpointArgs) -> Outputs:
    path = args.path
    if args.of_encoder and (path / MODULES).is_file():
        path /= listed_modules((path / MODULES).read_bytes(), args.label)[0].folder
    return read_checkpoint(job, path, args.label, args.trust_pickle, key=args.key)


def read_checkpoint(
    job: Job, path: Path, label: str, trust_pickle: bool, *, key: str | None = None, prefix: str = ""
) -> Outputs:
    """The stage's outputs for the part `key` of a checkpoint, with `prefix` before each name."""
    tensors: dict[str, LazyTensor] = {}
    with_nan: dict[str, None] = {}
    try:
        contents = weights_in(formats.read(job, path, label, trust_pickle), key, label)
        skeleton = {
            prefix + name: _encode(contents.entries[name], prefix + name, tensors)
            for name in sorted(contents.entries)
        }
        versions = _encode(contents.versions, "_metadata", {})
        files = {name: job.store.put_chunks(_checked(name, t, with_nan)) for name, t in tensors.items()}
    except Unreadable as error:
        raise StageError(f"{label} {error}") from error
    except RecursionError as error:
        raise StageError(f"{label} is nested without end.\nSave the model's state_dict().") from error
    if with_nan:
        raise StageError(
            f"{label} has NaN in {len(with_nan)} of its {len(tensors)} tensors: {listed(with_nan)}.\n"
            "Training probably diverged. Use an earlier checkpoint. "
            "If the model does not load those tensors, choose its own part with weights_key=."
        )
    types = {name: {"dtype": tensor.dtype, "shape": list(tensor.shape)} for name, tensor in tensors.items()}
    return {
        "skeleton": Bundle(data=skeleton),
        "tensors": Bundle(files, _twins(tensors, files) | types),
        "versions": Bundle(data=versions),
    }


def _twins(tensors: Mapping[str, LazyTensor], files: Mapping[str, StoredFile]) -> dict[str, Any]:
    first: dict[object, str] = {}
    twins = {name: first.setdefault((t.dtype, t.shape, files[name]), name) for name, t in tensors.items()}
    return {twin_member(name): twin for name, twin in twins.items() if twin != name}


def _encode(value: Any, name: str, tensors: dict[str, LazyTensor]) -> dict[str, Any]:
    """Encode a value as JSON that keeps its types, and add its tensors to `tensors`."""
    if isinstance(value, LazyTensor):
        tensors[name] = value
        return {"tensor": name, "dtype": value.dtype, "shape": list(value.shape)}
    if value is None or isinstance(value, bool | int | float | str):
        return {"value": value}
    if isinstance(value, bytes):
        return {"bytes": value.hex()}
    if isinstance(value, Mapping):
        return {"dict": [_encode(pair, f"{name}[{pair[0]!r}]", tensors) for pair in value.items()]}
    if isinstance(value, list | tuple):
        items = [_encode(item, f"{name}[{index}]", tensors) for index, item in enumerate(value)]
        return {"list" if isinstance(value, list) else "tuple": items}
    raise Unreadable(
        f'holds "{name}" as a {type(value).__name__}, which cannot be loaded.\n'
        "A state dict may hold dense tensors, numbers and strings, also in lists and dicts."
    )


def _checked(name: str, tensor: LazyTensor, with_nan: dict[str, None]) -> Iterator[bytes]:
    size = 0
    for chunk in tensor.chunks():
        size += len(chunk)
        if _has_nan(chunk, tensor.dtype):
            with_nan[name] = None
        yield chunk
    if size != tensor.size:
        raise truncated(f'"{name}" has {size:,} of its {tensor.size:,} bytes')


def _has_nan(chunk: bytes, dtype: str) -> bool:
    if dtype not in np.sctypeDict or ("float" not in dtype and "complex" not in dtype):
        return False
    values = np.frombuffer(chunk, dtype, len(chunk) // np.dtype(dtype).itemsize)
    if dtype in _INFINITY_BITS:
        # numpy has no fast arithmetic on half precision.
        return bool((values.view(np.uint16) & 0x7FFF).max(initial=0) > _INFINITY_BITS[dtype])
    return bool(np.isnan(values).any())
