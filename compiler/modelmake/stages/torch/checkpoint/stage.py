"""The `checkpoint` stage: reads a checkpoint, and stores each of its tensors on its own.

`tensors` has the format that `stages/onnx/slots.py` describes. `skeleton` has all else that loading needs:
each entry of the state dict, encoded with its tensors' dtypes and shapes but not their values. `versions` has
what few models need: the versions of the modules, and the hyperparameters.
"""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from modelmake.core.base.errors import StageError
from modelmake.core.store.bundle import Bundle, StoredFile
from modelmake.core.worker.job import Job, Outputs
from modelmake.stage_args.export import CheckpointArgs
from modelmake.stages.copying import copy_each
from modelmake.stages.torch.checkpoint import VERSIONS, formats, hyper_parameters, twin_member
from modelmake.stages.torch.checkpoint.contents import weights_in
from modelmake.stages.torch.checkpoint.encoding import encode
from modelmake.stages.torch.checkpoint.tensor import LazyTensor, Unreadable, opened, truncated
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
    with_nan: set[str] = set()
    try:
        checkpoint = formats.read(job, path, label, trust_pickle)
        contents = weights_in(checkpoint, key, label)
        skeleton = {
            prefix + name: encode(contents.entries[name], prefix + name, tensors)
            for name in sorted(contents.entries)
        }
        versions = {
            VERSIONS: encode(contents.versions, "_metadata", {}),
            **hyper_parameters.saved_in(checkpoint),
        }
        sizes = {name: tensor.size if tensor.is_range else 0 for name, tensor in tensors.items()}
        files = copy_each(lambda name: job.store.put_chunks(_checked(name, tensors[name], with_nan)), sizes)
    except Unreadable as error:
        raise StageError(f"{label} {error}") from error
    except RecursionError as error:
        raise StageError(f"{label} is nested without end.\nSave the model's state_dict().") from error
    finally:
        opened.cache_clear()
    if names := [name for name in tensors if name in with_nan]:
        hint = " If the model does not load those tensors, choose its own part with weights_key=."
        raise StageError(
            f"{label} has NaN in {len(names)} of its {len(tensors)} tensors: {listed(names)}.\n"
            f"Training probably diverged. Use an earlier checkpoint.{'' if key else hint}"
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


def _checked(name: str, tensor: LazyTensor, with_nan: set[str]) -> Iterator[bytes]:
    size = 0
    for chunk in tensor.chunks():
        size += len(chunk)
        if _has_nan(chunk, tensor.dtype):
            with_nan.add(name)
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
