"""Tells a checkpoint's format by its first bytes, since the extension often lies, and reads it."""

import json
import re
import zlib
from codecs import BOM_UTF8
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any
from zipfile import BadZipFile, ZipFile

import numpy as np

from modelmake.core.base.errors import StageError
from modelmake.core.base.hashing import CHUNK
from modelmake.core.base.text import is_lfs_pointer
from modelmake.core.worker.job import Job
from modelmake.stages.torch.checkpoint import USUAL_NAMES, safetensors_file, torch_file
from modelmake.stages.torch.checkpoint.tensor import LazyTensor, Unreadable, array_chunks, truncated

_SUFFIXES = ((".index.json",), (".safetensors",), (".pt", ".pth", ".bin", ".ckpt", ".npz"))
_SHARD = re.compile(r".*-\d+-of-(\d+)\.\w+")


def read(job: Job, path: Path, label: str, trust_pickle: bool) -> Any:
    """The checkpoint's containers and plain values, with a `LazyTensor` for each tensor."""
    try:
        if not path.is_dir():
            return _read_file(job, path, label, trust_pickle)
        names = _files_of_folder(path)
    except Unreadable as error:
        raise StageError(f"{label} {error}") from error
    return _joined({name: read(job, path / name, f"{label}/{name}", trust_pickle) for name in names}, label)


def _read_file(job: Job, path: Path, label: str, trust_pickle: bool) -> Any:
    with path.open("rb") as file:
        head = file.read(64)
    text = head.removeprefix(BOM_UTF8).lstrip()
    if is_lfs_pointer(head):
        raise Unreadable("is a Git LFS pointer, not the weights themselves.\nRun `git lfs pull`.")
    if head[4:9] == b"\0\0\0\0{":
        return safetensors_file.read(path)
    if head.startswith(b"PK"):
        try:
            with ZipFile(path) as archive:
                if all(name.endswith(".npy") for name in archive.namelist()):
                    return _read_npz(path)
                return torch_file.read_archive(path, archive, trust_pickle)
        except (BadZipFile, zlib.error) as error:
            raise truncated("its zip archive is incomplete") from error
    if head.startswith(b"\x80"):
        return torch_file.read_with_torch(path, trust_pickle)
    if text.startswith(b"{"):
        return _read_index(job, path, label, trust_pickle)
    if len(head) < 9:
        raise truncated(f"it has only {len(head)} bytes" if head else "it is empty")
    raise Unreadable(
        f"is not a checkpoint: it starts with {head[:24]!r}.\n"
        "Give a safetensors, .pt, .pth, .bin, .ckpt or .npz file, an index of shards, or a folder."
    )


def _files_of_folder(folder: Path) -> list[str]:
    names = sorted(path.name for path in folder.iterdir() if path.is_file() and path.name[0] != ".")
    if usual := [name for name in USUAL_NAMES if name in names]:
        return usual[:1]
    for suffixes in _SUFFIXES:
        found = [name for name in names if name.lower().endswith(suffixes)]
        counts = {int(shard[1]) if (shard := _SHARD.fullmatch(name)) else None for name in found}
        if counts == {len(found)} or (counts == {None} and len(found) == 1):
            return found
        if len(counts) == 1 and None not in counts:
            raise Unreadable(f"has only {len(found)} of {counts.pop()} shards.\nCopy or download it again.")
        if found:
            raise Unreadable(f"holds several checkpoints: {', '.join(found)}.\nName one of them in weights=.")
    raise Unreadable("holds no checkpoint.\nSave the weights there, or name their file in weights=.")


def _read_index(job: Job, path: Path, label: str, trust_pickle: bool) -> Any:
    try:
        places = {
            name: PurePosixPath(shard) for name, shard in json.loads(path.read_bytes())["weight_map"].items()
        }
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise Unreadable(
            'is not an index of shards: it has no valid "weight_map".\nName a checkpoint.'
        ) from error
    shards = {}
    for place in sorted(set(places.values())):
        if place.is_absolute() or ".." in place.parts:
            raise Unreadable(f'names the shard "{place}", outside its folder.\nKeep the shards beside it.')
        shard = job.sibling(path, str(place))
        if not shard.is_file():
            raise Unreadable(f'names the shard "{place}", which is missing.\nPut it beside the index.')
        if shard.name.lower().endswith(".json"):
            raise Unreadable(f'names "{place}" as a shard.\nA shard is a file of tensors.')
        shards[str(place)] = read(job, shard, f"{label.rpartition('/')[0]}/{place}".lstrip("/"), trust_pickle)
    content = _joined(shards, label)
    if absent := [name for name in places if name not in content]:
        raise Unreadable(f'lists "{absent[0]}" in {places[absent[0]]}, which lacks it.\nSave them again.')
    return content


def _joined(shards: Mapping[str, Any], label: str) -> Any:
    if len(shards) == 1:
        return next(iter(shards.values()))
    joined: dict[str, Any] = {}
    for name, shard in shards.items():
        if twice := sorted(joined.keys() & shard.keys()):
            raise StageError(f'{label}: "{twice[0]}" is in {name} and in another shard.\nSave them again.')
        joined |= shard
    return joined


def _read_npz(path: Path) -> dict[str, LazyTensor]:
    # Opening it parses the list of all members, so it stays open for as long as its tensors are in use.
    archive, tensors = ZipFile(path), {}
    for member in archive.namelist():
        name = member.removesuffix(".npy")
        with archive.open(member) as file:
            shape, _, dtype = _npy_header(file)
        if dtype.hasobject:
            raise Unreadable(
                f'holds "{name}" as pickled objects.\nSave plain arrays: np.savez(path, **arrays).'
            )
        if dtype.kind in "biufc":
            tensors[name] = LazyTensor(dtype.name, shape, partial(_npz_chunks, archive, member))
    return tensors


def _npy_header(file: Any) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    npy = np.lib.format
    try:
        is_first = npy.read_magic(file) == (1, 0)
        return npy.read_array_header_1_0(file) if is_first else npy.read_array_header_2_0(file)
    except ValueError as error:
        raise truncated(str(error)) from error


def _npz_chunks(archive: ZipFile, member: str) -> Iterator[bytes]:
    try:
        with archive.open(member) as file:
            shape, by_columns, dtype = _npy_header(file)
            if by_columns or not dtype.isnative:
                array = np.frombuffer(file.read(), dtype).reshape(shape, order="F" if by_columns else "C")
                yield from array_chunks(array)
            else:
                yield from iter(partial(file.read, CHUNK), b"")
    except (BadZipFile, zlib.error, EOFError, ValueError) as error:
        raise truncated(str(error)) from error
